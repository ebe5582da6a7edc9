package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/sandbox"
	"envshard.dev/envshard/test/internal/browser"
	"envshard.dev/envshard/test/internal/harness"
	"envshard.dev/envshard/test/internal/proxy"
)

// fetch follows redirects. The header "Host" stands for the request's own.
func fetch(t *testing.T, method, address string, header map[string]string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, address, nil)
	harness.Must(t, err)
	for name, value := range header {
		request.Header.Set(name, value)
	}
	request.Host = header["Host"]
	response, err := http.DefaultClient.Do(request)
	harness.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	harness.Must(t, err)
	return response.StatusCode, string(text)
}

func awaitDocument(t *testing.T, address, phrase string) {
	t.Helper()
	harness.Eventually(t, address+" to have "+phrase, func() error {
		_, body := fetch(t, http.MethodGet, address, nil)
		return harness.Expect(strings.Contains(body, phrase), "it is %s", body)
	})
}

func TestThePageAnswersOnlyItsOwnUser(t *testing.T) {
	s, _ := newProduction(t, "ci")
	page, address := browser.Serve(t, s.command("ui"))
	awaitDocument(t, address, s.leaseNamespace)
	parsed, err := url.Parse(address)
	harness.Must(t, err)
	server, secret := "http://"+parsed.Host, strings.Trim(parsed.Path, "/")

	for name, c := range map[string]struct {
		method, address string
		header          map[string]string
		want            int
	}{
		"no secret":          {"GET", server + "/", nil, 403},
		"half of it":         {"GET", server + "/" + secret[:13] + "/", nil, 403},
		"more than it":       {"GET", server + "/" + secret + "A/", nil, 403},
		"a file without it":  {"GET", server + "/static/page.js", nil, 403},
		"another host":       {"GET", address, map[string]string{"Host": "example.com:" + parsed.Port()}, 403},
		"another origin":     {"GET", address, map[string]string{"Origin": "http://example.com"}, 403},
		"another local site": {"GET", address, map[string]string{"Origin": "http://127.0.0.1:1"}, 403},
		"a write":            {"POST", address, nil, 405},
		"no such screen":     {"GET", address + "nothing", nil, 404},
		"no such operator":   {"GET", address + "of/a/b", nil, 404},
		"another namespace":  {"GET", address + "of/" + s.leaseNamespace + "/" + s.name + "/objects/token/default/ci", nil, 404},
		"its own origin":     {"GET", address, map[string]string{"Origin": server}, 200},
		"a tunnel":           {"GET", address, map[string]string{"Host": "localhost:8421"}, 200},
		"no last slash":      {"GET", server + "/" + secret, nil, 200},
		"one slash too many": {"GET", address + "/of/" + s.leaseNamespace + "/" + s.name + "/objects/", nil, 200},
		"a licence":          {"GET", address + "static/uplot-1.6.32/LICENSE", nil, 200},
	} {
		status, body := fetch(t, c.method, c.address, c.header)
		if status != c.want || (status == http.StatusForbidden && (strings.Contains(body, s.name) || strings.Contains(body, secret))) {
			t.Errorf("%s: got %d, want %d:\n%.300s", name, status, c.want, body)
		}
	}
	s.refuse("ui --port "+parsed.Port(), "cannot serve the page", "Choose another --port")
	s.refuse("ui --port 70000", "--port")
	fail(t, exec.Command(cluster.Build(t, harness.Envshard), "demo", "--port=1"), "Add --ui")
	page.Terminate()
}

func TestThePageWarnsOfTwoOperatorsOfOneName(t *testing.T) {
	s, _ := newProduction(t, "ci")
	s.forgeEnvironment(s.name, "prod", format.DefaultKeys(s.name))
	_, address := browser.Serve(t, s.command("ui"))
	awaitDocument(t, address, "also has Leases in "+s.leaseNamespace)
	awaitDocument(t, address, "/of/"+s.leaseNamespace+"/"+s.name)
	awaitDocument(t, address+"of/"+s.leaseNamespace+"/"+s.name, "also has Leases in "+s.name+"<")
}

func TestOnATerminalThePageOpensWithAnAddressThatWorksOnce(t *testing.T) {
	s, _ := newProduction(t, "ci")
	bin := t.TempDir()
	opened := filepath.Join(bin, "opened")
	for _, opener := range []string{"xdg-open", "open"} {
		harness.Must(t, os.WriteFile(filepath.Join(bin, opener), fmt.Appendf(nil, "#!/bin/sh\necho \"$1\" >>%q\n", opened), 0o755))
	}
	screen, terminal, err := pty.Open()
	harness.Must(t, err)
	defer screen.Close()
	defer terminal.Close()

	piped, shown := s.command("ui"), s.command("ui")
	piped.Env, shown.Env, shown.Stdout = append(piped.Env, "TERM=xterm", "PATH="+bin), append(shown.Env, "TERM=xterm", "PATH="+bin), terminal
	_, address := browser.Serve(t, piped)
	awaitDocument(t, address, s.leaseNamespace)
	if _, err := os.Stat(opened); err == nil {
		t.Fatal("it opened a browser, though it is not on a terminal")
	}
	harness.Spawn(t, "envshard ui", shown)
	var ticket []byte
	harness.Eventually(t, "a browser to start", func() error {
		ticket, _ = os.ReadFile(opened)
		return harness.Expect(strings.HasSuffix(string(ticket), "\n"), "none has")
	})
	for _, want := range []int{http.StatusOK, http.StatusForbidden} {
		status, _ := fetch(t, http.MethodGet, strings.TrimSpace(string(ticket)), nil)
		expectEqual(t, "the status", status, want)
	}
}

func TestMoreTabsAskTheClusterForNoMore(t *testing.T) {
	onlyAtFullSize(t, "it draws seven windows")
	s, _ := newProduction(t, "ci")
	// Every watch begins with a list. Leases and Events are also listed on a timer, and Secrets after each write.
	var lists, repeated atomic.Int64
	s.spy(func(r *http.Request) {
		switch {
		case r.URL.Query().Has("watch"):
		case slices.Contains([]string{"leases", "events", "secrets"}, path.Base(r.URL.Path)):
			repeated.Add(1)
		default:
			lists.Add(1)
		}
	})
	_, address := browser.Serve(t, s.command("ui"))
	home := address + "of/" + s.leaseNamespace + "/" + s.name
	object := home + "/objects/token.courier.envshard.dev/" + s.name + "/ci"
	awaitDocument(t, object, "owner: prod")
	lists.Store(0)
	repeated.Store(0)
	began := time.Now()

	// That is more tabs than a browser has connections to one server.
	b := browser.Start(t)
	var tabs []*browser.Tab
	for _, screen := range []string{object, object, object, object, home, home + "/objects", home + "/rollout"} {
		tabs = append(tabs, b.Open(screen))
	}
	s.annotate("ci", "example.com/seen", "yes")
	for _, tab := range tabs[:4] {
		tab.Await("#timeline", "example.com/seen")
	}
	expectEqual(t, "lists for the other tabs", lists.Load(), 0)
	// A single tab asks the page five times a second.
	if took := time.Since(began); repeated.Load() > 10+int64(took.Seconds()) {
		t.Errorf("it listed Leases, Events and Secrets %d times in %s", repeated.Load(), took)
	}
}

func TestThePageNamesAMissingPermissionAndAViewerHasEnough(t *testing.T) {
	s := newSite(t)
	s.create("ci", "broken")
	s.startWorker("prod")
	roles, viewer := succeed(t, s.bare("rbac viewer --operator "+s.name+s.named())).Stdout, s.name+"-viewer"
	s.user = cluster.As(t, viewer)
	_, address := browser.Serve(t, s.bare("ui --operator "+s.name+s.named()))
	tab := browser.Start(t).Open(address)
	tab.Await("main", "No operator to show", "forbidden", "envshard rbac")

	s.kubectl("", "create", "role", "leases", "-n", s.leaseNamespace, "--verb=list,watch", "--resource=leases")
	s.kubectl("", "create", "rolebinding", "leases", "-n", s.leaseNamespace, "--role=leases", "--user", viewer)
	tab.Await("#incomplete", "Cannot list tokens.courier.envshard.dev", "Cannot list Events")
	tab.Await(".figures", "Objects Unknown")
	tab.Keep("forbidden")

	s.bind(roles, viewer)
	tab.AwaitCount("#incomplete", 0)
	tab.Await("#problems", "token/broken in "+s.name, "The error: it does not work")
	tab.Click("#problems [href$='/broken']")
	tab.Await("#timeline", "owner: prod", "Event Warning ReconcileFailing")
	tab.Await("#missing", "You may not list Secrets")
	tab.Keep("object-viewer")
	tab.Click(rolloutTab)
	tab.Await("main", "No rollout yet")
	cluster.ExpectWrites(t, sandbox.Filter{User: viewer}, 0)
}

func TestThePageSaysWhatItHasLostAndRecovers(t *testing.T) {
	s, _ := newProduction(t, "ci")
	link, err := proxy.Start(s.user, "ui")
	harness.Must(t, err)
	t.Cleanup(link.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	harness.Must(t, link.WriteKubeconfig(kubeconfig))
	page, address := browser.Serve(t, s.command("ui --kubeconfig", kubeconfig))
	tab := browser.Start(t).Open(address)
	tab.Await("body", "Live", "No problems.", "Objects 1")

	heal := link.Inject(proxy.Fault{Traffic: proxy.Everything, Cut: true})
	link.Disconnect()
	tab.Await("body", "Out of date", "This is how it was at", "Objects 1")
	tab.AwaitCount(".when-live, #problems .good, .map .silent", 0)
	tab.Keep("cut-off")
	s.create("later")
	heal()
	tab.Await("body", "Live", "No problems.", "Objects 2")

	page.Send(syscall.SIGSTOP)
	tab.Await("body", "Out of date", "This page has lost envshard ui")
	page.Send(syscall.SIGCONT)
	tab.Await("#bar", "Live")
	tab.AwaitCount("[role=alert]", 0)
}
