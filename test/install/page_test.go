package install_test

import (
	"flag"
	"syscall"
	"testing"

	"envshard.dev/envshard/test/internal/browser"
	"envshard.dev/envshard/test/internal/harness"
)

var picture = flag.String("picture", "", "Play the whole demo in the page, and put a picture of it in this file.")

func TestTheDemoPlaysInThePage(t *testing.T) {
	if *picture == "" {
		t.Skip(`takes minutes: run "make picture"`)
	}
	bin, m := t.TempDir(), newMachine(t)
	harness.BuildInto(t, bin, harness.Courier)
	demo, address := browser.Serve(t, m.command(harness.BuildInto(t, bin, harness.Envshard), "demo", "--ui"))
	tab := browser.Start(t).Open(address)
	tab.Await("#caption", "2 of 9", "The laptop had them")
	tab.Await("#environment-laptop", "5 objects")

	// The picture is for everybody, so it leaves out the name of this machine, and a card that it would cut.
	tab.Eval(`() => { const sheet = new CSSStyleSheet(); sheet.replaceSync(".host, #controllers { display: none }"); document.adoptedStyleSheets = [sheet] }`)
	tab.Resize(1360, 975, 1.5)
	tab.Await("#caption", "4 of 9")
	tab.Await(".replicas", "silent for")
	tab.Await("#changes", "crashed", "partitions to")
	tab.Await("#caption", "Secrets were back")
	tab.Screenshot(*picture, false)

	tab.Await("#caption", "6 of 9")
	tab.Click("#caption a")
	tab.Await("#fights", "data.token", "rival")
	tab.Await("#summary", "WriteWar", "secret/token-00")
	tab.Keep("demo-war")
	tab.Await("#caption", "8 of 9")
	tab.Click("#caption a")
	tab.Await("#summary", "is at 30%")
	tab.Await("#caption", "The canary took")
	tab.Keep("demo-rollout")
	tab.Await("#caption", "each check held")
	demo.Send(syscall.SIGINT)
	if code := demo.ExitCode(); code != 0 {
		t.Errorf("Ctrl-C after its end made it exit with %d", code)
	}
	m.expectClean()
}
