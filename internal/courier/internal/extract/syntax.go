package extract

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/client-go/util/jsonpath"
)

const (
	maxLength = 1024
	// maxFanOut bounds the product of the unions' sizes, each of which
	// multiplies the number of results.
	maxFanOut = 64
)

// withBraces accepts what kubectl's custom columns do: a.b, .a.b, {a.b} and
// {.a.b}. Anything else with a brace is a template, and stays as it is.
func withBraces(expression string) string {
	path := strings.TrimSpace(expression)
	if strings.HasPrefix(path, "{") && strings.HasSuffix(path, "}") {
		path = strings.TrimSpace(path[1 : len(path)-1])
	}
	switch {
	case path == "":
		return ""
	case strings.ContainsAny(path, "{}"):
		return expression
	case !strings.ContainsAny(path[:1], `.$[@"'`) && !strings.HasPrefix(path, "range "):
		path = "." + path
	}
	return "{" + path + "}"
}

// A shape is what evaluation has to know of a template.
type shape struct {
	// ranges is whether it has a {range}. If not, each of its parts gives one
	// group of results.
	ranges bool
	// unordered has the parts that walk a map, and so give their results in
	// another order each time.
	unordered map[int]bool
	// parts and fanOut multiply the number of results.
	parts, fanOut int
}

func inspect(template string) (shape, error) {
	if template == "" || len(template) > maxLength {
		return shape{}, fmt.Errorf("it must have 1 to %d bytes", maxLength)
	}
	parser, err := jsonpath.Parse("", template)
	if err != nil {
		return shape{}, err
	}
	s := shape{unordered: map[int]bool{}}
	c := census{fanOut: 1}
	for i, part := range parser.Root.Nodes {
		before := c.wildcards + c.descents
		c.addPart(part)
		if c.wildcards+c.descents > before {
			s.unordered[i] = true
		}
	}
	s.ranges, s.parts, s.fanOut = c.ranges > 0, len(parser.Root.Nodes), c.fanOut
	switch {
	case c.unknown != "":
		return s, fmt.Errorf("%q is not a keyword here: a field starts with a dot", c.unknown)
	case c.ranges != c.ends:
		return s, errors.New("each {range} needs one {end}")
	case s.ranges && len(s.unordered) > 0:
		return s, errors.New(`".*" and ".." have no fixed order, so they cannot be used with {range}`)
	case c.descents > 1 || c.fanOut > maxFanOut:
		return s, fmt.Errorf(`it may have one ".." and select at most %d ways with commas`, maxFanOut)
	}
	return s, nil
}

// A census counts the nodes that matter for order and for cost.
type census struct {
	wildcards, descents, ranges, ends, fanOut int
	unknown                                   string
}

// addPart takes a keyword only where it is sure to be evaluated. A {range} whose
// {end} is not runs the rest of the template twice.
func (c *census) addPart(part jsonpath.Node) {
	if list, ok := part.(*jsonpath.ListNode); ok && len(list.Nodes) > 0 {
		switch keyword, _ := list.Nodes[0].(*jsonpath.IdentifierNode); {
		case keyword == nil:
		case keyword.Name == "range":
			c.ranges++
			part = &jsonpath.ListNode{Nodes: list.Nodes[1:]}
		case keyword.Name == "end" && len(list.Nodes) == 1 && c.ends < c.ranges:
			c.ends++
			return
		}
	}
	c.add(part)
}

func (c *census) add(node jsonpath.Node) {
	switch node := node.(type) {
	case *jsonpath.ListNode:
		for _, child := range node.Nodes {
			c.add(child)
		}
	case *jsonpath.UnionNode:
		c.fanOut = min(c.fanOut*len(node.Nodes), maxFanOut+1)
		for _, child := range node.Nodes {
			c.add(child)
		}
	case *jsonpath.FilterNode:
		c.add(node.Left)
		c.add(node.Right)
	case *jsonpath.WildcardNode:
		c.wildcards++
	case *jsonpath.RecursiveNode:
		c.descents++
	case *jsonpath.IdentifierNode:
		c.unknown = node.Name
	}
}
