// Package deploy tests the packages, "make install", the units and the
// Kubernetes manifest. It is a module of its own for Kubernetes' types.
package deploy

import (
	"bufio"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"oprof/internal/testenv"
	"oprof/test/harness"
)

// A sandbox is a mount namespace in which changes to /etc, /usr and /var go to
// memory, so that a real install leaves no user, group or file on the machine.
type sandbox struct {
	t      *testing.T
	holder int // a process in the namespace
}

const enterSandbox = `
mount -t tmpfs tmpfs /run
for dir in etc usr var; do
	mkdir /run/$dir.upper /run/$dir.work
	mount -t overlay -o lowerdir=/$dir,upperdir=/run/$dir.upper,workdir=/run/$dir.work overlay /$dir
done
rm -rf /var/lib/oprof
echo ready
exec cat`

func newSandbox(t *testing.T) *sandbox {
	testenv.NeedRoot(t)
	holder := exec.Command(testenv.NeedTool(t, "unshare"), "--mount", "--propagation=private", "sh", "-ec", enterSandbox)
	holder.Stderr = os.Stderr
	// The holder lives until its input closes, which it does however the test ends.
	if _, err := holder.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	out, err := holder.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	b := &sandbox{t, harness.Start(t, holder).Pid}
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "ready\n" {
		testenv.Missing(t, "overlays cannot be mounted here")
	}
	t.Cleanup(func() { b.try(root, "oprof shutdown") })
	return b
}

// A user is a way to run a command, as a prefix to it.
type user []string

var (
	root     user
	outsider = user{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}
	member   = user{"setpriv", "--reuid=65534", "--regid=65534", "--groups=oprof"}
)

// command prepares a shell script, with the environment that sudo would give it.
func (b *sandbox) command(as user, script string, args ...string) *exec.Cmd {
	words := append([]string{"--mount", "--target", strconv.Itoa(b.holder)}, as...)
	cmd := exec.Command("nsenter", append(append(words, "sh", "-ec", script, "sh"), args...)...)
	cmd.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/run"}
	return cmd
}

func (b *sandbox) try(as user, script string, args ...string) harness.Result {
	b.t.Helper()
	return harness.Try(b.t, b.command(as, script, args...))
}

func (b *sandbox) run(as user, script string, args ...string) string {
	b.t.Helper()
	return harness.Must(b.t, b.command(as, script, args...)).Stdout
}
