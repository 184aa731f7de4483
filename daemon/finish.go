package daemon

import (
	"fmt"

	"oprof/daemon/control"
	"oprof/internal/sample"
	"oprof/store/sessiondir"
)

// finish writes and seals everything and gives up the directory.
func (d *daemon) finish() error {
	defer d.systemd.stopping()()
	var err error
	if d.writer.Removed() {
		err = d.leaveRemovedDir()
	} else {
		err = d.writeAndSeal()
	}

	report := *d.publish()
	report.State = control.Stopped
	d.report.Store(&report)
	d.finishErr = err
	close(d.finished)
	d.server.Close()
	n := report.Samples
	d.log.Info("stopped", "taken", n.Taken, "stored", n.Stored, "filtered", n.Filtered, "lost", n.Lost)
	d.dir.Close()
	return err
}

func (d *daemon) writeAndSeal() error {
	_ = d.pause() // tried again below
	d.publish()
	_, _ = d.images.Sync() // sealing follows, and reads what is held too
	d.writer.CloseSegment()
	d.maintainer.finish()
	if d.storeErr != nil && d.writer.Append(nil) == nil { // retention has made room
		d.writer.CloseSegment()
		d.maintainer.finish()
	}
	d.images.Close()
	d.storeErr = d.writer.Close()
	if d.storeErr != nil {
		totals := d.writer.Totals()
		lost := totals.Taken - totals.Stored - totals.Filtered
		return fmt.Errorf("%w; %d of %d samples are lost", d.storeErr, lost, totals.Taken)
	}
	return nil
}

// leaveRemovedDir stops without writing, which would make the store again.
func (d *daemon) leaveRemovedDir() error {
	d.maintainer.stop()
	d.images.Close()
	var last *sample.Batch
	if d.collector != nil {
		last = d.collector.Stop()
		d.collector = nil
	}
	d.writer.Abandon(last)
	err := fmt.Errorf("the session directory %s, or its %s, has been removed", d.dir.Name(), sessiondir.WriterLock)
	d.log.Error("exiting", "error", err)
	return err
}
