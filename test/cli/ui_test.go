package cli

import (
	"encoding/base64"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/go-rod/rod/lib/input"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/test/internal/browser"
	"envshard.dev/envshard/test/internal/harness"
)

// openPage returns a tab on the site's overview.
func (s *site) openPage() *browser.Tab {
	s.t.Helper()
	_, address := browser.Serve(s.t, s.command("ui"+s.named()))
	return browser.Start(s.t).Open(address)
}

const overviewTab, objectsTab, rolloutTab = "#bar nav a:nth-child(1)", "#bar nav a:nth-child(2)", "#bar nav a:nth-child(3)"

func TestThePageShowsReplicasComeAndGo(t *testing.T) {
	s := newSite(t)
	tab := s.openPage()
	tab.Await("main", "No operator to show", "Has it been started in this cluster?")
	tab.Keep("no-operator")

	s.startWorker("prod")
	tab.Await("main", "No problems.", "Objects 0")
	tab.AwaitCount("#environment-prod .map .c0", 256)
	tab.Keep("overview-empty")
	first := s.status().Environments[0].Instances[0].ID

	second := s.startWorker("prod")
	tab.Await("#changes", "B joined", "A passed", "partitions to B")
	tab.AwaitCount("#environment-prod .map .c1", 128)
	s.createMany("token", 30)
	s.create("slow")
	tab.Await(".figures", "Objects 31", "Without an owner 0")
	tab.Await("#busiest", "slow")
	tab.Await(".map .shade3, .map .shade4")

	second.Kill()
	tab.Await(".replicas", "silent for")
	tab.Keep("overview-silent")
	tab.Await("#changes", "B crashed", "partitions to A")
	tab.AwaitCount("#environment-prod .map .c0", 256)
	tab.AwaitCount(".replicas tbody tr", 1)

	s.startWorker("prod")
	tab.AwaitCount("#environment-prod .map .c2", 128)
	s.expectNoWrite()
	s.run("drain " + first + s.named())
	tab.Await("#changes", "A was drained")
	tab.Await("#replica-prod-"+first, "drained")
	tab.AwaitCount("#environment-prod .map .c2", 256)
}

func TestThePageShowsProblemsAndLoansAndFindsObjects(t *testing.T) {
	s := newSite(t)
	s.startWorker("prod")
	tab := s.openPage()
	tab.Click(objectsTab)
	tab.Await("main", "No objects yet")
	tab.Keep("objects-empty")
	s.createMany("token", 60)
	s.create("lost", "lent", "slow")
	tab.Await("#objects footer", "1 to 50 of 63")

	tab.Click(overviewTab)
	s.annotate("lost", s.key("environment"), "prdo")
	tab.Await("#problems", "UnknownEnvironment", "token/lost")
	s.create("broken", "zebra")
	loan := harness.Spawn(t, "borrow", s.command("borrow token/lent -e laptop"+s.named()+" --", cluster.Build(t, "envshard.dev/envshard/test/cli/worker"), "--name", s.name))
	tab.Await("#environment-laptop", "1 on loan", "1 object")
	tab.Await("#changes", "laptop has 1 object on loan")
	tab.Await("#busiest", "slow")
	tab.Await("#problems", "ReconcileFailing", "token/broken", "The error: it does not work")
	tab.AwaitCount("#environment-prod .map .unwell", 1)
	tab.Keep("overview")

	// The page words a problem as the command does, and its fix works.
	for _, p := range decode[status](t, s.run("status -o json"+s.named()).Stdout).Operators[0].Problems {
		if p.Reason == "UnknownEnvironment" {
			tab.Await("#problems", p.Message, p.Fix)
		}
	}
	fix, _ := tab.Text("#problems li:has([href$='/lost']) code")

	// A cell of the map leads to its objects, by keyboard too.
	partition := format.PartitionOf(s.name, "slow", false)
	tab.Eval(`() => document.querySelector(".map a").focus()`)
	for range partition / 32 {
		tab.Press(input.ArrowDown)
	}
	for range partition % 32 {
		tab.Press(input.ArrowRight)
	}
	tab.Navigate(func() { tab.Press(input.Enter) })
	tab.Await("main", "Partition "+partition.String(), "slow")

	tab.Click(objectsTab)
	tab.Await("#objects tbody tr:nth-child(-n+3)", "broken", "Failing", "lost", "Ownerless", "slow")
	tab.Keep("objects")
	tab.Click("[rel=next]")
	tab.Await("#objects footer", "51 to 65 of 65")
	tab.Press(input.Slash, 'L', 'e', 'n')
	tab.AwaitCount("#objects tbody tr", 1)
	tab.Await("#objects tbody", "lent", "laptop")
	expectEqual(t, "the address", tab.Eval(`() => location.search`), "?q=Len")
	tab.Press('x')
	tab.Await("main", "No object matches")
	tab.Keep("objects-no-match")

	list := tab.Eval(`() => location.origin + location.pathname`)
	for query, want := range map[string]int{
		"environment=+LAPTOP+": 1, "kind=token&q=token-1": 11, "q=token/lost": 1, "problem=UnknownEnvironment": 1, "namespace=other": 0,
		"health=failing": 1, "state=Borrowed": 1, "page=99": 15,
	} {
		tab.Go(list + "?" + query)
		tab.AwaitCount("#objects tbody tr", want)
	}

	tab.Go(list + "?q=broken")
	tab.Click("#objects tbody a")
	tab.Await("#summary", "its reconciles keep failing")
	tab.Await("#health", "Failing", "Next try", "Error it does not work")
	tab.Keep("object-failing")

	tab.Go(list + "?q=lost")
	tab.Click("#objects tbody a")
	tab.Await("#summary", "Nobody works on it.", fix)
	tab.Keep("object-lost")
	s.paste(fix)
	tab.Await("#summary", "prod works on it.")
	tab.Await("#timeline", "owner: prod, instance")
	s.delete("lost")
	tab.Await("#summary", "It has been deleted.")
	tab.Keep("object-deleted")

	tab.Click(overviewTab)
	loan.Send(syscall.SIGINT)
	tab.AwaitCount("#environment-laptop .map", 0)
}

func TestThePageShowsAWriteWarAndAPause(t *testing.T) {
	s, _ := newProduction(t, "ci")
	tab := s.openPage()
	tab.Click(objectsTab)
	tab.Click("#objects tbody a")
	tab.Await("#summary", "prod works on it.")
	tab.Keep("object")

	harness.Eventually(t, "the page to name the war", func() error {
		harness.Must(t, cluster.Client.Status().Patch(t.Context(), s.token("ci"), signature("rival"), client.FieldOwner("rival")))
		s.await("prod", "ci")
		text, _ := tab.Text("#summary")
		return harness.Expect(strings.Contains(text, "WriteWar"), "it says %s", text)
	})
	tab.Await("#fights", "status.conditions[type=Ready].message", "rival against ")
	tab.Await(".lanes ul", "rival", "owner and route")
	tab.Await(".lanes line")
	tab.Await("#timeline .pill", "times")
	tab.Keep("object-war")
	tab.Click(overviewTab)
	tab.Await("#problems", "WriteWar", "token/ci")

	s.run("pause namespace/"+s.name+s.named()+" --reason", "until the war is over")
	tab.Await("#pauses", "until the war is over")
	tab.Click(".figures a")
	tab.Await("#objects", "ci", "Paused")
}

func TestThePageKeepsTextAsTextAndSecretsOut(t *testing.T) {
	const markup, value = `<img src=x onerror="alert(1)"><b>'&amp;`, "s3cr3t-0f-the-page"
	s, _ := newProduction(t, "ci", "odd")
	s.forgeInstance(forged{environment: "laptop", id: "keeper", role: format.Keeping, host: markup, version: "<i>v1"})
	s.annotate("odd", s.key("environment"), markup)
	tab := s.openPage()
	expectOnlyText := func() {
		t.Helper()
		tab.AwaitCount("main img, main b:empty, #timeline b", 0)
		if document := tab.Eval(`() => document.documentElement.outerHTML`); strings.Contains(document, value) || strings.Contains(document, base64.StdEncoding.EncodeToString([]byte(value))) {
			t.Errorf("a Secret's value is in the page:\n%s", document)
		}
	}
	tab.Await("#environment-laptop", markup, "<i>v1")
	tab.Await("#problems", "<img src=x")
	expectOnlyText()

	token := s.get("ci")
	event := func(name, reason, message string) {
		cluster.Create(t, &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Namespace: s.name, Name: name},
			InvolvedObject: corev1.ObjectReference{APIVersion: "courier.envshard.dev/v1alpha1", Kind: "Token", Namespace: s.name, Name: "ci", UID: token.UID},
			Type:           "Warning", Reason: reason, Message: message, Source: corev1.EventSource{Component: s.name},
		})
	}
	s.make("author", "credentials", &corev1.Secret{StringData: map[string]string{"password": value}}, token)
	event("war", "WriteWar", "somebody writes "+value+" and "+markup)
	tab.Await("#problems", "somebody writes", markup)
	expectOnlyText()

	tab.Click("#problems [href$='/ci']")
	tab.Await("#summary", "somebody writes", markup)
	event("quote", markup, "the issuer refused "+value)
	s.make(markup, markup, &rbacv1.Role{}, token)
	s.make("author", "template", &corev1.PodTemplate{Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Name: "a", Image: "a", Env: []corev1.EnvVar{{Name: "<b>bold", Value: value}}}},
	}}}, token)
	tab.Await("#timeline", "Event Warning "+markup+": the issuer refused", "role/"+markup, "data.password", "env[name=<b>bold]")
	tab.Await(".lanes ul", markup)
	expectOnlyText()

	s.run("pause token/ci --reason", "rotating "+value)
	s.run("pause namespace/"+s.name+" --reason", "replacing "+value)
	tab.Await("#facts", "rotating ***", "replacing ***")
	expectOnlyText()

	// An object of any kind has a screen, whatever its name.
	tab.Go(tab.Eval(`name => location.href.replace(/token\.[^/]*/, "role").replace(/ci$/, encodeURIComponent(name))`, markup))
	tab.Await("main:has(#timeline)", markup, fmt.Sprint(s.name, " does not reconcile its kind"))
	expectOnlyText()
}

func TestThePageOpensAnObjectOfAKindThatIsInstalledLater(t *testing.T) {
	s, _ := newProduction(t, "ci")
	_, address := browser.Serve(t, s.command("ui"+s.named(), "--cache-dir", t.TempDir()))
	tab := browser.Start(t).Open(address)
	tab.Click(objectsTab)
	tab.Click("#objects tbody a")
	tab.Await("#summary", "prod works on it.")
	tab.Go(tab.Eval(`kind => location.href.replace(/token\.[^/]*/, kind)`, "gadget."+s.name+".example.com"))
	tab.Await("main", "has no type")
	s.installGadgets()
	tab.Await("main", "not found")
}
