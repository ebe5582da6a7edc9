package report

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"slices"
)

// A Series is one curve.
type Series struct {
	Name   string   `json:"name"`
	Ours   bool     `json:"ours"`
	Points []Sample `json:"points"`
}

// A Bar is one bar.
type Bar struct {
	Name   string `json:"name"`
	Ours   bool   `json:"ours"`
	Sample Sample `json:"sample"`
}

const width = 720

// A canvas has a background of its own, so that it reads on a dark page too.
type canvas struct{ bytes.Buffer }

func newCanvas(title string, height float64) *canvas {
	c := &canvas{}
	fmt.Fprintf(c, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %.0f" width="%[1]d" font-family="sans-serif" font-size="13">`+"\n", width, height)
	fmt.Fprintf(c, `<title>%s</title><rect width="100%%" height="100%%" fill="white"/>`+"\n", html.EscapeString(title))
	fmt.Fprintf(c, `<text x="16" y="26" font-size="15" font-weight="bold">%s</text>`+"\n", html.EscapeString(title))
	return c
}

func (c *canvas) text(x, y float64, anchor, color, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" text-anchor=%q fill=%q>%s</text>`+"\n", x, y+4, anchor, color, html.EscapeString(text))
}

func (c *canvas) line(x1, y1, x2, y2 float64, color string, thickness int) {
	fmt.Fprintf(c, `<path d="M%.1f %.1fL%.1f %.1f" stroke=%q stroke-width="%d"/>`+"\n", x1, y1, x2, y2, color, thickness)
}

func (c *canvas) finish() []byte { return append(c.Bytes(), "</svg>\n"...) }

func color(ours bool) string {
	if ours {
		return "#0b62c4"
	}
	return "#8a8a8a"
}

// ticks returns round values from zero to at least most.
func ticks(most float64) []float64 {
	step := math.Pow(10, math.Floor(math.Log10(most/2)))
	for _, factor := range []float64{1, 2, 5} {
		if most/(step*factor) <= 7 {
			step *= factor
			break
		}
	}
	values := []float64{0}
	for values[len(values)-1] < most {
		values = append(values, float64(len(values))*step)
	}
	return values
}

// ScalingSVG draws the medians of [Report.Scaling], with their ranges.
func (r *Report) ScalingSVG(title string) []byte {
	const left, right, top, bottom = 64, width - 130, 50, 310
	c, count, most := newCanvas(title, bottom+56), len(r.Scaling[0].Points), 0.0
	for _, series := range r.Scaling {
		most = max(most, slices.Max(slices.Concat(series.Points...)))
	}
	grid := ticks(most)
	x := func(i int) float64 { return left + (right-left)*(float64(i)+0.3)/(float64(count)-0.6) }
	y := func(value float64) float64 { return bottom - (bottom-top)*value/slices.Max(grid) }
	for _, value := range grid {
		c.line(left, y(value), right, y(value), "#e4e4e4", 1)
		c.text(left-8, y(value), "end", "#444", number(value))
	}
	for i := range count {
		c.text(x(i), bottom+16, "middle", "#444", fmt.Sprint(i+1))
	}
	c.text((left+right)/2, bottom+38, "middle", "#444", "replicas")
	for _, series := range r.Scaling {
		ink := color(series.Ours)
		for i, point := range series.Points {
			if i > 0 {
				c.line(x(i-1), y(series.Points[i-1].Median()), x(i), y(point.Median()), ink, 2)
			}
			c.line(x(i), y(slices.Min(point)), x(i), y(slices.Max(point)), ink, 1)
			fmt.Fprintf(c, `<circle cx="%.1f" cy="%.1f" r="4" fill=%q/>`+"\n", x(i), y(point.Median()), ink)
		}
		c.text(right+8, y(series.Points[count-1].Median()), "start", ink, series.Name)
	}
	return c.finish()
}

// FailoverSVG draws the medians of [Report.Failover], with their ranges.
func (r *Report) FailoverSVG(title string) []byte {
	const left, right, top, pitch = 210, width - 70, 48, 32
	bottom, most := float64(top+pitch*len(r.Failover)), 0.0
	c := newCanvas(title, bottom+34)
	for _, bar := range r.Failover {
		most = max(most, slices.Max(bar.Sample))
	}
	grid := ticks(most)
	x := func(value float64) float64 { return left + (right-left)*value/slices.Max(grid) }
	for _, value := range grid {
		c.line(x(value), top, x(value), bottom, "#e4e4e4", 1)
		c.text(x(value), bottom+14, "middle", "#444", number(value)+" s")
	}
	for i, bar := range r.Failover {
		y := top + pitch*(float64(i)+0.5)
		c.text(left-8, y, "end", "#222", bar.Name)
		c.line(left, y, max(x(bar.Sample.Median()), left+1), y, color(bar.Ours), 18)
		c.line(x(slices.Min(bar.Sample)), y, x(slices.Max(bar.Sample)), y, "#222", 1)
		c.text(x(slices.Max(bar.Sample))+6, y, "start", "#222", number(bar.Sample.Median())+" s")
	}
	return c.finish()
}
