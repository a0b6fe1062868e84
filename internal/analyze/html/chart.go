package html

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Sizes are in SVG units, which are pixels at the page's full width.
const (
	wideWidth    = 1090
	halfWidth    = 533
	marginLeft   = 72
	marginRight  = 26
	marginTop    = 14
	marginBottom = 24
)

// chart is a plot with everything placed, ready for the template.
type chart struct {
	Title, Caption           string
	Wide                     bool
	Width, Height            int
	Left, Right, Top, Bottom float64
	XTicks, YTicks           []label
	Bands                    []band
	Paths                    []path
	Symbols                  []symbol
	Callouts                 []label
	Key                      []legendEntry
	// Clock names the day and the zone of a time axis.
	Clock string
	// Bare leaves out the line at the bottom.
	Bare bool
	x, y interval
}

type label struct {
	X, Y         float64
	Text, Anchor string
}

type band struct {
	X, Width    float64
	Class, Hint string
}

type path struct{ Class, D, Hint string }

type symbol struct {
	X, Y       float64
	Kind, Hint string
}

type point struct{ x, y float64 }

type interval struct{ low, high float64 }

func (r interval) length() float64         { return r.high - r.low }
func (r interval) contains(v float64) bool { return r.low <= v && v <= r.high }
func (r interval) with(v float64) interval { return interval{min(r.low, v), max(r.high, v)} }

// padded adds a share of the length, and no less than least, at each end.
func (r interval) padded(share, least float64) interval {
	by := max(r.length()*share, least)
	return interval{r.low - by, r.high + by}
}

// nothing is the interval that contains no value.
var nothing = interval{math.Inf(1), math.Inf(-1)}

func newChart(title string, wide bool, height int, x, y interval) *chart {
	width := halfWidth
	if wide {
		width = wideWidth
	}
	return &chart{
		Title: title, Wide: wide, Width: width, Height: height, x: x, y: y,
		Left: marginLeft, Right: float64(width - marginRight), Top: marginTop, Bottom: float64(height - marginBottom),
	}
}

// place maps v from one interval onto the stretch between two coordinates.
func place(v float64, in interval, from, to float64) float64 {
	share := 0.5
	if in.length() > 0 {
		share = min(max((v-in.low)/in.length(), 0), 1)
	}
	return math.Round((from+share*(to-from))*10) / 10
}

func (c *chart) atX(v float64) float64 { return place(v, c.x, c.Left, c.Right) }
func (c *chart) atY(v float64) float64 { return place(v, c.y, c.Bottom, c.Top) }

// ticks returns at most about n round, whole values within r, and their distance.
func ticks(r interval, n int) (values []float64, step float64) {
	least := max(r.length()/float64(n), 1)
	decade := math.Pow(10, math.Floor(math.Log10(least)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if step = decade * factor; step >= least {
			break
		}
	}
	first := math.Ceil(r.low / step)
	for i := range n + 1 {
		if v := (first + float64(i)) * step; v <= r.high {
			values = append(values, v)
		}
	}
	return values, step
}

// tickText writes v with as many decimals as tell it from its neighbours.
func tickText(v, step float64, u unit) string {
	if v == 0 {
		return "0"
	}
	decimals := max(0, int(math.Ceil(math.Log10(u.size/step)-1e-9)))
	return strings.TrimSpace(strconv.FormatFloat(v/u.size, 'f', decimals, 64) + " " + u.name)
}

func (c *chart) xTick(v float64, text string) {
	c.XTicks = append(c.XTicks, label{X: c.atX(v), Text: text})
}

func (c *chart) yTick(v float64, text string) {
	c.YTicks = append(c.YTicks, label{Y: c.atY(v), Text: text})
}

// valueAxis labels y as a quantity.
func (c *chart) valueAxis(among []unit) {
	values, step := ticks(c.y, min(int(c.Bottom-c.Top)/15, 5))
	for _, v := range values {
		c.yTick(v, tickText(v, step, unitFor(values[len(values)-1], among)))
	}
}

// dots draws points, leaving out those that another already covers.
func (c *chart) dots(class string, points []point) {
	if len(points) == 0 {
		return
	}
	var d strings.Builder
	drawn := map[[2]int]bool{}
	for _, p := range points {
		x, y := c.atX(p.x), c.atY(p.y)
		if cell := [2]int{int(x / 2), int(y / 2)}; !drawn[cell] {
			drawn[cell] = true
			fmt.Fprintf(&d, "M%.0f %.0fh0", x, y)
		}
	}
	if len(drawn) > 120 && class == "data" {
		class += " dense"
	}
	c.Paths = append(c.Paths, path{Class: "dots " + class, D: d.String()})
}

// bar draws a column that is visible however small its value.
func (c *chart) bar(class string, across interval, value float64, hint string) {
	left, top := c.atX(across.low), min(c.atY(value), c.Bottom-1.5)
	right := max(c.atX(across.high)-1, left+1)
	d := fmt.Sprintf("M%g %gV%gH%.1fV%gZ", left, c.Bottom, top, right, c.Bottom)
	c.Paths = append(c.Paths, path{Class: "bars " + class, D: d, Hint: hint})
}

// shade marks a stretch of x, if any of it is in the chart.
func (c *chart) shade(class string, across interval, hint string) {
	if across.high < c.x.low || across.low > c.x.high {
		return
	}
	left := min(c.atX(across.low), c.Right-2)
	right := max(c.atX(across.high), left+2)
	// Neighbours become one, so that a chart has no more bands than it has room for.
	if last := len(c.Bands) - 1; last >= 0 && c.Bands[last].Class == class && left >= c.Bands[last].X && left <= c.Bands[last].X+c.Bands[last].Width+1 {
		c.Bands[last].Width = math.Round(max(c.Bands[last].Width, right-c.Bands[last].X))
		return
	}
	c.Bands = append(c.Bands, band{left, math.Round(right - left), class, hint})
}

// callout writes text below p, where a rising sequence leaves room.
func (c *chart) callout(p point, text string) {
	l := label{X: c.atX(p.x) - 6, Y: c.atY(p.y) + 21, Text: text, Anchor: "start"}
	if l.Y > c.Bottom-3 {
		l.Y -= 33
	}
	if l.X > c.Right-6.5*float64(len(text)) {
		l.X, l.Anchor = l.X+12, "end"
	}
	c.Callouts = append(c.Callouts, l)
}
