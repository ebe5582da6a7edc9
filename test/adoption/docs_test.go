package adoption

import (
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"envshard.dev/envshard/controller"
	"envshard.dev/envshard/test/internal/harness"
)

// manual returns the text of the README and the docs, by path.
func manual(t *testing.T) map[string]string {
	pages := map[string]string{}
	for _, path := range slices.Concat(harness.Glob(t, "*.md"), harness.Glob(t, "docs/*.md"), harness.Glob(t, "docs/contributing/*.md")) {
		pages[path] = harness.ReadFile(t, path)
	}
	return pages
}

// blocks returns a page's fenced blocks in one language.
func blocks(page, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```$").FindAllStringSubmatch(page, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestTheGuideShowsTheDiffThatIsTested(t *testing.T) {
	diff := harness.ReadFile(t, "testdata/envshard.diff")
	if shown := blocks(harness.ReadFile(t, harness.Root(t, "docs/adopting.md")), "diff"); !slices.Contains(shown, diff) {
		t.Error("docs/adopting.md does not have testdata/envshard.diff")
	}
	if changed := len(regexp.MustCompile(`(?m)^\+[^+]`).FindAllString(diff, -1)); changed > 10 {
		t.Errorf("the diff adds or changes %d lines", changed)
	}
}

// Each block is an excerpt of one file, in which "// ..." stands for lines left out.
// A whole program is an example whose function is named main.
func TestGoInTheManualIsCompiled(t *testing.T) {
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	var sources []string
	harness.Must(t, filepath.WalkDir(harness.Root(t, "controller"), func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, ".go") {
			sources = append(sources, squeeze(harness.ReadFile(t, path)))
		}
		return err
	}))
	sources = append(sources, squeeze(harness.ReadFile(t, harness.Root(t, "observability/example_test.go"))))

	for path, page := range manual(t) {
		for _, block := range blocks(page, "go") {
			block = strings.NewReplacer("package main\n", "", "func main()", "// ...\nfunc Example()").Replace(block)
			if !slices.ContainsFunc(sources, func(source string) (found bool) {
				for part := range strings.SplitSeq(block, "// ...") {
					if _, source, found = strings.Cut(source, squeeze(part)); !found {
						break
					}
				}
				return found
			}) {
				t.Errorf("%s has code that is in no example:\n%s", path, block)
			}
		}
	}
}

func TestTheManualHasEveryFlagAndOptionOfTheLibrary(t *testing.T) {
	page := harness.ReadFile(t, harness.Root(t, "docs/options.md"))
	var flags flag.FlagSet
	new(controller.Options).BindFlags(&flags)
	var names []string
	flags.VisitAll(func(f *flag.Flag) { names = append(names, "--"+f.Name) })
	for _, field := range reflect.VisibleFields(reflect.TypeFor[controller.Options]()) {
		if field.IsExported() {
			names = append(names, field.Name)
		}
	}
	for _, name := range names {
		if !strings.Contains(page, "`"+name+"`") {
			t.Errorf("docs/options.md lacks %s", name)
		}
	}
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	pages := manual(t)
	for path, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(page, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			heading := regexp.MustCompile(`(?im)^#+ \W*` + strings.ReplaceAll(regexp.QuoteMeta(link[2]), "-", `\W+`) + `\W*$`)
			if _, err := os.Stat(target); err != nil || link[2] != "" && !heading.MatchString(pages[target]) {
				t.Errorf("%s has a broken link: %s", path, link[0])
			}
		}
	}
}
