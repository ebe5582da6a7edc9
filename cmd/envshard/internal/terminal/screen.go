package terminal

// OnScreen reports whether the result goes to a terminal, where a person is likely to be.
func (t *Terminal) OnScreen() bool { return t.out.screen }
