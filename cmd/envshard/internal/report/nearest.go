package report

// Nearest returns the candidate that takes the fewest typing slips to get from
// name, and whether those are few enough for it to be what was meant.
func Nearest(name string, candidates []string) (nearest string, likely bool) {
	best := 0
	for _, candidate := range candidates {
		if d := distance(name, candidate); nearest == "" || d < best {
			nearest, best = candidate, d
		}
	}
	return nearest, nearest != "" && best <= max(1, len(name)/3)
}

// distance counts insertions, deletions, replacements and swaps of neighbours.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for k := range d[i] {
			if i == 0 || k == 0 {
				d[i][k] = i + k
				continue
			}
			replace := d[i-1][k-1]
			if a[i-1] != b[k-1] {
				replace++
			}
			d[i][k] = min(replace, d[i-1][k]+1, d[i][k-1]+1)
			if i > 1 && k > 1 && a[i-1] == b[k-2] && a[i-2] == b[k-1] {
				d[i][k] = min(d[i][k], d[i-2][k-2]+1)
			}
		}
	}
	return d[len(a)][len(b)]
}
