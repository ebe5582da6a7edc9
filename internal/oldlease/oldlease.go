// Package oldlease has the names by which the instances and the CLI know the Lease that an
// operator used for leader election before it had envshard.
package oldlease

// Label is on that Lease. Its value is the operator's name.
const Label = "envshard.dev/election"

// Holder returns the identity under which an operator's instances hold it together.
func Holder(operator string) string { return "envshard/" + operator }
