package cluster

// A Reporter is told what a connection has to say besides its results: a terminal, or a page.
type Reporter interface {
	Warnf(format string, args ...any)
	Notef(format string, args ...any)
	Progressf(format string, args ...any)
	EndProgress()
}

// ReportingTo returns the same connection with another reporter.
func (c *Connection) ReportingTo(reporter Reporter) *Connection {
	other := *c
	other.term = reporter
	return &other
}

// Reporter returns the one that is told of this connection's work.
func (c *Connection) Reporter() Reporter { return c.term }
