package shardmanager

import (
	"context"
	"errors"
	"io/fs"

	"envshard.dev/envshard/controller/internal/crashnote"
)

// keepCrashNote opens the instance's crash note, and brings the member those of its peers. It
// must come before the member runs. An instance works without notes, so a failure is only logged.
// stop removes the instance's own.
func (m *Manager) keepCrashNote(ctx context.Context) (stop func()) {
	if m.notePath == "" {
		return func() {}
	}
	err := m.note.Open(m.notePath)
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(err, errors.New("set --crash-note to the container's terminationMessagePath"))
	}
	if err != nil {
		m.log.Info("Keeping no crash note, so after a crash this instance's objects will wait for its Lease", "reason", err.Error())
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	go crashnote.Watch(ctx, m.core.RESTClient(), m.config.LeaseNamespace, m.log, m.member.ObserveCrash)
	return func() {
		cancel()
		_ = m.note.Close() // A note that stays is true, and does no harm.
	}
}
