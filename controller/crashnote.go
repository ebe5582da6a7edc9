package controller

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	corev1 "k8s.io/api/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"envshard.dev/envshard/controller/internal/crashnote"
)

// crashNotePath returns "" for no crash note.
func (o Options) crashNotePath() string {
	switch path := strings.TrimSpace(o.CrashNote); {
	case strings.EqualFold(path, "off"):
		return ""
	case path == "" && deployed():
		return corev1.TerminationMessagePathDefault
	default:
		return path
	}
}

// openCrashNote must come before the member is made. An instance works without a
// note, so a failure is only logged.
func (m *shardedManager) openCrashNote() {
	if m.notePath == "" {
		return
	}
	note, err := crashnote.Open(m.notePath)
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(err, errors.New("set --crash-note to the container's terminationMessagePath"))
	}
	if err != nil {
		m.instance.Log.Info("Keeping no crash note, so after a crash this instance's objects will wait for its Lease", "reason", err.Error())
		return
	}
	m.note, m.instance.Config.CrashNote = note, note
}

// watchCrashes brings the member its peers' crash notes. stop also removes its own.
func (m *shardedManager) watchCrashes(ctx context.Context) (stop func(), _ error) {
	if m.note == nil {
		return func() {}, nil
	}
	core, err := coreclient.NewForConfigAndClient(m.GetConfig(), m.GetHTTPClient())
	if err != nil {
		return nil, errors.Join(err, m.note.Close())
	}
	in := m.instance
	ctx, cancel := context.WithCancel(ctx)
	go crashnote.Watch(ctx, core.RESTClient(), in.Config.LeaseNamespace, in.Log, in.Member.Witness)
	return func() {
		cancel()
		_ = m.note.Close() // A note that stays is true, and does no harm.
	}, nil
}
