// Package browser gives tests a real Chromium, with no window.
package browser

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"

	"envshard.dev/envshard/internal/sandbox/process"
	"envshard.dev/envshard/test/internal/harness"
)

var screenshots = flag.String("screenshots", "", "A folder for pictures of each screen of the page.")

// Serve starts a command that prints the address of a page.
func Serve(t testing.TB, cmd *exec.Cmd) (_ *harness.Process, address string) {
	t.Helper()
	server := harness.Spawn(t, "the page's server", cmd)
	server.AwaitLog("http://127.0.0.1:")
	return server, regexp.MustCompile(`http://\S+`).FindString(server.Logs())
}

// A Browser is one test's part of Chromium, with windows and storage of its own.
type Browser struct {
	t   testing.TB
	rod *rod.Browser
}

// turns limits the tests that have a page open. Drawing one keeps a core busy, and would starve the others' operators.
var turns = make(chan struct{}, 2)

// Start waits for the test's turn, which lasts until it ends.
func Start(t testing.TB) *Browser {
	t.Helper()
	turns <- struct{}{}
	t.Cleanup(func() { <-turns })
	shared, err := chromium()
	harness.Must(t, err)
	own, err := shared.Incognito()
	harness.Must(t, err)
	t.Cleanup(func() { _ = own.Close() }) // It fails if Chromium has gone, which the test has then said.
	return &Browser{t, own}
}

// chromium runs the program in $CHROMIUM, or else chromium, until this process ends.
var chromium = sync.OnceValues(func() (*rod.Browser, error) {
	program, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil {
		return nil, fmt.Errorf("%w. Install Chromium, or set CHROMIUM to the path of Chrome", err)
	}
	profile, remove, err := process.TempDir("chromium")
	if err != nil {
		return nil, err
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run", "--hide-scrollbars", "--log-level=3",
		"--remote-debugging-port=0", "--user-data-dir=" + profile,
		// These keep it off the network.
		"--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // It does not start as root otherwise.
	}
	started, err := process.Start(exec.Command(program, append(args, "about:blank")...), filepath.Join(profile, "log"))
	if err != nil {
		remove()
		return nil, err
	}
	// This also keeps the folder's hook from being collected, which would run it.
	go func() {
		<-started.Done()
		remove()
	}()
	listening := regexp.MustCompile(`(ws://\S+)\n`)
	for deadline := time.Now().Add(harness.Patience); started.Running() && time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if address := listening.FindStringSubmatch(started.Logs()); address != nil {
			browser := rod.New().NoDefaultDevice().ControlURL(address[1])
			return browser, browser.Connect()
		}
	}
	return nil, fmt.Errorf("%s has not started:\n%s", program, started.Tail(20))
})

// A Tab is a page in a window of its own, so that it counts as visible.
type Tab struct {
	t    testing.TB
	page *rod.Page
}

// Open loads an address. The test fails if a script throws, the page breaks its content
// security policy, or it asks for anything from another server.
func (b *Browser) Open(address string) *Tab {
	b.t.Helper()
	page, err := b.rod.Page(proto.TargetCreateTarget{NewWindow: true})
	harness.Must(b.t, err)
	tab := &Tab{b.t, page}
	tab.Resize(1360, 860, 1)
	tab.Prefer("light")

	var mu sync.Mutex
	var faults []string
	fault := func(text string) {
		mu.Lock()
		defer mu.Unlock()
		faults = append(faults, text)
	}
	server := regexp.MustCompile(`^http://[^/]+/`).FindString(address)
	go page.EachEvent(
		func(e *proto.RuntimeExceptionThrown) {
			fault(fmt.Sprint("a script threw: ", e.ExceptionDetails.Exception.Description))
		},
		func(e *proto.LogEntryAdded) {
			if e.Entry.Source == proto.LogLogEntrySourceSecurity {
				fault(e.Entry.Text)
			}
		},
		func(e *proto.NetworkRequestWillBeSent) {
			if !strings.HasPrefix(e.Request.URL, server) {
				fault("it asked for " + e.Request.URL)
			}
		},
	)()
	b.t.Cleanup(func() {
		mu.Lock()
		defer mu.Unlock()
		if len(faults) > 0 {
			b.t.Errorf("the page has %d faults. The first: %s", len(faults), faults[0])
		}
	})
	tab.Go(address)
	return tab
}

// Go loads another address.
func (tab *Tab) Go(address string) {
	tab.t.Helper()
	tab.Navigate(func() { harness.Must(tab.t, tab.page.Navigate(address)) })
}

// Navigate does something that leads to another document, and waits until that has loaded.
func (tab *Tab) Navigate(do func()) {
	tab.t.Helper()
	tab.Eval(`() => { window.awaited = false; window.left = true }`)
	do()
	harness.Eventually(tab.t, "the next document", func() error {
		// This fails while the tab is between two documents.
		loaded, err := tab.page.Eval(`() => window.awaited = !window.left && document.readyState === "complete"`)
		if err != nil {
			return err
		}
		return harness.Expect(loaded.Value.Bool(), "it has not loaded")
	})
}

// Click follows the first link that a selector finds.
func (tab *Tab) Click(selector string) {
	tab.t.Helper()
	tab.Await(selector)
	tab.Navigate(func() {
		tab.Eval(`selector => void setTimeout(() => document.querySelector(selector).click())`, selector)
	})
}

// Eval calls a JavaScript function, awaits its result, and returns that as text.
func (tab *Tab) Eval(function string, args ...any) string {
	tab.t.Helper()
	result, err := tab.page.Timeout(harness.Patience).Eval(function, args...)
	harness.Must(tab.t, err)
	return result.Value.String()
}

// Text returns the visible text of all that a selector finds, with single spaces, and
// how many elements that is. It ends the test if the document was loaded again by itself.
func (tab *Tab) Text(selector string) (text string, count int) {
	tab.t.Helper()
	result, err := tab.page.Timeout(harness.Patience).Eval(`selector => {
		if (!window.awaited) throw new Error("the document was loaded again");
		return [...document.querySelectorAll(selector)].filter(e => e.checkVisibility()).map(e => e.innerText ?? e.textContent);
	}`, selector)
	harness.Must(tab.t, err)
	return strings.Join(strings.Fields(result.Value.Join(" ")), " "), len(result.Value.Arr())
}

// Await waits until a selector finds something visible, in which are some phrases.
func (tab *Tab) Await(selector string, phrases ...string) {
	tab.t.Helper()
	harness.Eventually(tab.t, fmt.Sprintf("%s to show %q", selector, phrases), func() error {
		text, count := tab.Text(selector)
		for _, phrase := range phrases {
			if !strings.Contains(text, phrase) {
				count = 0
			}
		}
		return tab.expect(count > 0)
	})
}

// AwaitCount waits until a selector finds so many visible elements.
func (tab *Tab) AwaitCount(selector string, want int) {
	tab.t.Helper()
	harness.Eventually(tab.t, fmt.Sprintf("%d of %s", want, selector), func() error {
		_, count := tab.Text(selector)
		return tab.expect(count == want)
	})
}

func (tab *Tab) expect(holds bool) error {
	if holds {
		return nil
	}
	all, _ := tab.Text("body")
	return fmt.Errorf("the page says: %.3000s", all)
}

// Press presses keys, one after the other.
func (tab *Tab) Press(keys ...input.Key) {
	tab.t.Helper()
	harness.Must(tab.t, tab.page.Keyboard.Type(keys...))
}

// Resize sets the size of the page in CSS pixels, and how many of a picture's pixels each is.
func (tab *Tab) Resize(width, height int, scale float64) {
	tab.t.Helper()
	harness.Must(tab.t, tab.page.SetViewport(&proto.EmulationSetDeviceMetricsOverride{Width: width, Height: height, DeviceScaleFactor: scale}))
}

// Prefer sets the colour scheme: "light" or "dark".
func (tab *Tab) Prefer(scheme string) {
	tab.t.Helper()
	harness.Must(tab.t, proto.EmulationSetEmulatedMedia{Features: []*proto.EmulationMediaFeature{
		{Name: "prefers-color-scheme", Value: scheme},
		// Without a GPU an animation is dear, and a picture must not catch a change of colours halfway.
		{Name: "prefers-reduced-motion", Value: "reduce"},
	}}.Call(tab.page))
}

// Screenshot writes a PNG file of the window, or of the whole document.
func (tab *Tab) Screenshot(path string, whole bool) {
	tab.t.Helper()
	picture, err := tab.page.Screenshot(whole, nil)
	harness.Must(tab.t, err)
	harness.Must(tab.t, os.WriteFile(path, picture, 0o644))
}

// Keep takes pictures of a screen for a person to look at, if -screenshots asks for them.
func (tab *Tab) Keep(name string) {
	tab.t.Helper()
	if *screenshots == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		tab.Prefer(scheme)
		tab.Screenshot(filepath.Join(*screenshots, name+"-"+scheme+".png"), true)
	}
	tab.Resize(420, 860, 1)
	tab.Screenshot(filepath.Join(*screenshots, name+"-narrow.png"), true)
	tab.Resize(1360, 860, 1)
}
