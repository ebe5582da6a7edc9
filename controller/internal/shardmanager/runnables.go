package shardmanager

import (
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"envshard.dev/envshard/internal/protocol/format"
)

// Add holds back a Runnable that needs leader election until this instance leads
// the default environment. The embedded manager would start it at once.
func (m *Manager) Add(runnable manager.Runnable) error {
	if m.intercepts(runnable) {
		return nil
	}
	if server, ok := runnable.(webhook.Server); ok && !isSingleton(runnable) {
		m.serving.Add(server)
		_, runnable = m.marks.WebhookServers(server)
	}
	name, isController := m.inspector.name(runnable)
	if isSingleton(runnable) {
		m.instance.NoteUnsharded(name, format.OnLeader)
		fields := m.inspector.fields(runnable)
		if fields != nil {
			wrapper, newQueue := m.monitor.NewOnLeader(name, *fields.reconciler), *fields.newQueue
			*fields.reconciler = m.singletons.whileLeading(wrapper)
			*fields.newQueue = func(name string, l limiter) queue { return newQueue(name, wrapper.WrapLimiter(l)) }
		}
		m.singletons.add(runnable, fields != nil)
		return nil
	}
	if isController {
		m.instance.NoteUnsharded(name, format.Everywhere)
	}
	return m.Manager.Add(runnable)
}

// intercept returns the Runnables that are added while do runs, in place of adding them.
func (m *Manager) intercept(do func()) (added []manager.Runnable) {
	collectIn := func(list *[]manager.Runnable) {
		m.adding.Lock()
		defer m.adding.Unlock()
		m.intercepted = list
	}
	collectIn(&added)
	defer collectIn(nil)
	do()
	return
}

func (m *Manager) intercepts(runnable manager.Runnable) bool {
	m.adding.Lock()
	defer m.adding.Unlock()
	if m.intercepted != nil {
		*m.intercepted = append(*m.intercepted, runnable)
	}
	return m.intercepted != nil
}
