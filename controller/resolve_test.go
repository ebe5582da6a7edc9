package controller

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"envshard.dev/envshard/internal/protocol/format"
	"envshard.dev/envshard/internal/protocol/member"
)

func TestAPodNeedsTwoOptions(t *testing.T) {
	onLaptop(t, "KUBERNETES_SERVICE_HOST=kubernetes.invalid", "KUBECONFIG=", "HOME="+t.TempDir())
	got, err := Options{Operator: " Guestbook ", LeaseNamespace: "system"}.resolve()
	want := member.Config{
		Operator: "guestbook", Environment: "prod", LeaseNamespace: "system",
		LeaseDuration: 10 * time.Second, DrainTimeout: 5 * time.Second, Version: got.Version, Host: got.Host,
		Profile: format.Profile{DefaultEnvironment: "prod", OrphanGraceSeconds: 300, Keys: format.DefaultKeys("guestbook")},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestWithoutFlagsAnErrorNamesTheField(t *testing.T) {
	onLaptop(t)
	for want, spoil := range map[string]func(*Options){
		"Options.Operator is required":             func(o *Options) { o.Operator = " " },
		`Options.Operator: "my.operator"`:          func(o *Options) { o.Operator = "my.operator" },
		"Options.LeaseNamespace is required":       func(o *Options) { o.LeaseNamespace = "" },
		"set Options.Environment to a name":        func(o *Options) { o.Environment = "" },
		"Options.LeaseDuration is 10ns":            func(o *Options) { o.LeaseDuration = 10 },
		"Options.LeaseDuration is 1000h":           func(o *Options) { o.LeaseDuration = 1000 * time.Hour },
		"cannot be negative":                       func(o *Options) { o.GiveUpAfter = -time.Second },
		"Options.Cache must be":                    func(o *Options) { o.Cache = 7 },
		`Options.Finalizer: "a b"`:                 func(o *Options) { o.Finalizer = "a b" },
		`Options.RouteAnnotation: "a/b/c"`:         func(o *Options) { o.RouteAnnotation = "a/b/c" },
		"which the library writes: choose another": func(o *Options) { o.RouteAnnotation = "guestbook.envshard.dev/claim" },
	} {
		options := Options{Operator: "guestbook", LeaseNamespace: "system", Environment: "laptop"}
		spoil(&options)
		if _, err := options.resolve(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %s", err, want)
		}
	}
}
