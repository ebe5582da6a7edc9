package format

import "cmp"

// A Request asks a controller to reconcile a key.
type Request struct {
	Controller string `json:"controller"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name,omitempty"`
	// FreedFor, unless it is empty, says that the key is a follower which has changed hands, and
	// that its last owner has finished with it. It names the change: the new root, or the uid and version of one that came or went.
	FreedFor string `json:"freedFor,omitempty"`
}

// Compare orders requests, so that equal sets of them are stored alike.
func (r Request) Compare(other Request) int {
	return cmp.Or(cmp.Compare(r.Controller, other.Controller), cmp.Compare(r.Namespace, other.Namespace), cmp.Compare(r.Name, other.Name), cmp.Compare(r.FreedFor, other.FreedFor))
}

// Notices are the part of an instance's record that speaks to its peers' controllers.
type Notices struct {
	// Batch numbers the lists of Requests, so that a peer can tell when it has missed one.
	Batch    uint64    `json:"batch,omitempty"`
	Requests []Request `json:"requests,omitempty"`
	// Earlier has the requests of the batches just before, for a peer that has missed one.
	Earlier []Request `json:"earlier,omitempty"`
	// Finishing are the followers that it still reconciles, although they have changed hands.
	Finishing []Request `json:"finishing,omitempty"`
}
