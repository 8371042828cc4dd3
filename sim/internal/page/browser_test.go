package page

import (
	"bytes"
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/detq/detq/sim/internal/trace"
)

// A tab is a page in a headless browser. A script error, a breach of the policy or a request fails its test.
type tab struct {
	*testing.T
	ctx context.Context

	mu       sync.Mutex
	troubles []string
	contexts []runtime.ExecutionContextID // Of the page, and then of its frame.
}

func findBrowser(t *testing.T) string {
	t.Helper()
	if path := os.Getenv("DETQ_BROWSER"); path != "" {
		return path
	}
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	const missing = "there is no chromium on PATH; install it, or set DETQ_BROWSER to a browser's path"
	if os.Getenv("DETQ_REQUIRE_BROWSER") != "" {
		t.Fatal(missing)
	}
	t.Skip(missing)
	return ""
}

func open(t *testing.T, run *trace.Trace, fragment string) *tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(findBrowser(t)), chromedp.DisableGPU, chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.StartTimeout(2*time.Minute),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND"),
		// Porcupine's frame stays sandboxed, but in the tab's process, where its errors can be heard.
		chromedp.Flag("disable-features", "IsolateSandboxedIframes"),
	)
	var html bytes.Buffer
	file := filepath.Join(t.ArtifactDir(), "page.html")
	b := &tab{T: t}
	b.must(Write(&html, run))
	b.must(os.WriteFile(file, html.Bytes(), 0o600))

	ctx, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	b.ctx, _ = chromedp.NewContext(ctx, chromedp.WithListener(b.hear))
	t.Cleanup(func() {
		stop()
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, trouble := range b.troubles {
			t.Error(trouble)
		}
	})
	b.do(chromedp.EmulateViewport(1400, 900))
	began := time.Now()
	b.do(chromedp.Navigate((&url.URL{Scheme: "file", Path: file, Fragment: fragment}).String()))
	t.Logf("%d events, %d kB, open in %s", len(run.Events), html.Len()/1000, time.Since(began))
	return b
}

func (b *tab) hear(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *runtime.EventExecutionContextCreated:
		b.contexts = append(b.contexts, e.Context.ID)
	case *runtime.EventExceptionThrown:
		b.troubles = append(b.troubles, "script error: "+e.ExceptionDetails.Exception.Description)
	case *log.EventEntryAdded:
		if e.Entry.Level == "error" {
			b.troubles = append(b.troubles, "browser error: "+e.Entry.Text)
		}
	case *network.EventRequestWillBeSent:
		if !strings.HasSuffix(e.Request.URL, "/page.html") {
			b.troubles = append(b.troubles, "request for "+e.Request.URL)
		}
	}
}

// takeTroubles returns what has gone wrong so far, and forgives it.
func (b *tab) takeTroubles() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := strings.Join(b.troubles, "\n")
	b.troubles = nil
	return all
}

func (b *tab) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// do acts, and lets the page draw what comes of it.
func (b *tab) do(action chromedp.Action[chromedp.Void]) {
	b.Helper()
	b.must(chromedp.Do(b.ctx, action))
	b.eval(`new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))`)
}

func (b *tab) eval(expression string, options ...chromedp.EvaluateOption) string {
	b.Helper()
	got, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](`(async () => String(await (`+expression+`)))()`, append(options, chromedp.EvalAwaitPromise)...))
	b.must(err)
	return got
}

func (b *tab) want(expression string, want any, options ...chromedp.EvaluateOption) {
	b.Helper()
	if got := b.eval(expression, options...); got != fmt.Sprint(want) {
		b.Errorf("%s\n got %.300q\nwant %q", expression, got, fmt.Sprint(want))
	}
}

func (b *tab) point(expression string) (x, y float64) {
	b.Helper()
	_, err := fmt.Sscanf(b.eval(expression), "%g,%g", &x, &y)
	b.must(err)
	return x, y
}

func (b *tab) click(selector string) {
	b.Helper()
	b.do(chromedp.MouseClickXY(b.point(fmt.Sprintf(
		`(e => (e.scrollIntoView({block: 'nearest'}), e = e.getBoundingClientRect(), [e.x + e.width / 2, e.y + e.height / 2]))(document.querySelector(%q))`, selector))))
}

// inLanes returns the place in the window of a place on the lanes' canvas.
func (b *tab) inLanes(place string) (x, y float64) {
	b.Helper()
	return b.point(`(([x, y], r) => [r.x + x, r.y + y])(` + place + `, $('lanes').getBoundingClientRect())`)
}

func (b *tab) mouse(event input.DispatchMouseEventParams) {
	b.Helper()
	b.do(chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.Call(ctx, input.DispatchMouseEvent, event)
		return err
	}))
}

func (b *tab) search(text string) {
	b.Helper()
	b.eval(`$('search').select()`)
	b.do(chromedp.KeyEvent(text))
}

// openPorcupine returns the option that evaluates in its frame.
func (b *tab) openPorcupine() chromedp.EvaluateOption {
	b.Helper()
	b.eval(`void (window.loaded = new Promise(done => $('history').addEventListener('load', done, true)))`)
	b.click("#show-history")
	b.eval(`loaded`)
	b.mu.Lock()
	defer b.mu.Unlock()
	frame := b.contexts[len(b.contexts)-1]
	return func(p *runtime.EvaluateParams) { p.ContextID = frame }
}

// screenshot leaves a picture beside the page, which "go test -artifacts" keeps.
func (b *tab) screenshot(name string) {
	b.Helper()
	picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
	b.must(err)
	b.must(os.WriteFile(filepath.Join(b.ArtifactDir(), name+".png"), picture, 0o600))
}
