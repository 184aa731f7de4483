package deploy

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"oprof/internal/testenv"
	"oprof/internal/version"
)

// daemonSet decodes the whole manifest, refusing unknown and repeated fields.
func daemonSet(t *testing.T) *appsv1.DaemonSet {
	manifest, err := os.ReadFile(testenv.Source("deploy", "kubernetes", "oprof.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	scheme, types := runtime.NewScheme(), runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme)
	if err := types.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	var set *appsv1.DaemonSet
	for document := range strings.SplitSeq(string(manifest), "\n---\n") {
		object, _, err := decoder.Decode([]byte(document), nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		if found, ok := object.(*appsv1.DaemonSet); ok {
			set = found
		}
	}
	if set == nil {
		t.Fatal("the manifest has no DaemonSet")
	}
	return set
}

func TestKubernetesManifest(t *testing.T) {
	pod := daemonSet(t).Spec.Template.Spec
	if !pod.HostPID {
		t.Error("without hostPID the daemon cannot name the node's processes")
	}
	var granted []string
	for _, capability := range pod.Containers[0].SecurityContext.Capabilities.Add {
		granted = append(granted, string(capability))
	}
	if want := unitCapabilities(t); !slices.Equal(granted, want) {
		t.Errorf("the daemon gets %v, and under systemd %v", granted, want)
	}

	runMake(t, "build")
	for _, container := range pod.Containers {
		if container.Image != "oprof:"+version.Number {
			t.Errorf("container %s runs the image %s", container.Name, container.Image)
		}
		// A flag that the command lacks is refused before --help is honoured.
		testenv.Output(t, exec.Command(testenv.Source("bin", container.Command[0]), append(container.Command[1:], "--help")...))
		for _, mount := range container.VolumeMounts {
			if !slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }) {
				t.Errorf("container %s mounts %s, which is no volume", container.Name, mount.Name)
			}
		}
	}
}
