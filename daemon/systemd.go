package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"
)

// notifyEnv names the socket on which systemd listens for sd_notify messages.
const notifyEnv = "NOTIFY_SOCKET"

func underSystemd() bool { return os.Getenv(notifyEnv) != "" }

// systemd speaks sd_notify, if enabled.
type systemd struct {
	enabled bool
	log     *slog.Logger
}

func (s systemd) notify(state string) {
	if !s.enabled {
		return
	}
	if _, err := sd.SdNotify(false, state); err != nil {
		s.log.Warn("cannot notify systemd", "error", err)
	}
}

func (s systemd) ready() { s.notify(sd.SdNotifyReady) }
func (s systemd) alive() { s.notify(sd.SdNotifyWatchdog) }

// heartbeat ticks whenever alive is due, and never without a watchdog.
func (s systemd) heartbeat() <-chan time.Time {
	limit, err := sd.SdWatchdogEnabled(false)
	if !s.enabled || err != nil {
		return nil
	}
	return time.Tick(limit / 3)
}

// stopping announces the end, and keeps asking for time until done is called:
// sealing has limits of its own.
func (s systemd) stopping() (done func()) {
	const every = 5 * time.Second
	more := fmt.Sprintf("%s\nEXTEND_TIMEOUT_USEC=%d", sd.SdNotifyWatchdog, 6*every.Microseconds())
	s.notify(sd.SdNotifyStopping + "\n" + more)
	ctx, done := context.WithCancel(context.Background())
	go func() {
		for tick := time.Tick(every); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
				s.notify(more)
			}
		}
	}()
	return done
}
