package transport

import (
	"errors"
	"io"
	"os"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/wrenmq/wrenmq/internal/clock"
)

const (
	hangupEvents = unix.EPOLLRDHUP | unix.EPOLLHUP | unix.EPOLLERR

	// interrupted in epollDriver.wakeTime represents a deadline in the past.
	interrupted clock.Time = -1
)

// epollDriver serves raw file descriptors. None of its system calls blocks, so they
// bypass Go's scheduler. To sleep, it waits in Go's poller for the epoll descriptor to
// become readable. The read deadline of that wait is both its timer and its interrupt.
type epollDriver struct {
	loop     *loop
	fd       int
	file     *os.File
	raw      syscall.RawConn
	wakeTime clock.Time // the file's deadline; guarded by loop.mu
	events   [256]unix.EpollEvent

	// mayHaveEvents is set if a socket may still be ready. Go's poller is edge-triggered,
	// and would not report that.
	mayHaveEvents bool
}

func newNativeDriver(l *loop) (driver, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	err = unix.SetNonblock(fd, true) // makes NewFile register it with Go's poller
	d := &epollDriver{loop: l, fd: fd, file: os.NewFile(uintptr(fd), "epoll")}
	if err = errors.Join(err, d.file.SetReadDeadline(time.Time{})); err == nil {
		d.raw, err = d.file.SyscallConn()
	}
	if err != nil {
		return nil, errors.Join(err, d.file.Close())
	}
	return d, nil
}

func (d *epollDriver) run() {
	defer d.file.Close()
	// Rounds run inside Read, which clears earlier readiness when it starts but loses no
	// event while it runs. Read fails only when the deadline has passed.
	for runRounds := d.runRounds; d.raw.Read(runRounds) != nil; {
		d.loop.markAwake()
		d.setWakeTime(0)
	}
}

// runRounds returns false when the loop may sleep, and true when it has finished.
func (d *epollDriver) runRounds(uintptr) (done bool) {
	l := d.loop
	l.markAwake()
	for {
		d.pollEvents()
		if l.isFanningOut() {
			d.pollEvents()
		}
		l.endRound()
		if l.isDone() {
			return true
		}
		if !d.mayHaveEvents && l.trySleep(d.setWakeTime) {
			return false
		}
		runtime.Gosched() // on one core, nothing else would run
	}
}

func (d *epollDriver) pollEvents() {
	l := d.loop
	r, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(d.fd),
		uintptr(unsafe.Pointer(&d.events)), uintptr(len(d.events)), 0, 0, 0)
	d.mayHaveEvents = errno != 0 || int(r) == len(d.events)
	if errno != 0 {
		return
	}
	for _, event := range d.events[:r] {
		c := l.conns[event.Fd]
		if c == nil {
			continue
		}
		var events interest
		if event.Events&(unix.EPOLLIN|hangupEvents) != 0 {
			events |= readable
		}
		if event.Events&(unix.EPOLLOUT|unix.EPOLLHUP|unix.EPOLLERR) != 0 {
			events |= writable
		}
		if event.Events&hangupEvents != 0 {
			events |= hangup
			d.mayHaveEvents = true // EOF may be queued behind the last bytes
		}
		l.handleEvents(c, events)
		if l.roundInput >= readSize {
			l.endRound()
			runtime.Gosched()
		}
	}
}

func (d *epollDriver) interrupt() { d.setWakeTime(interrupted) }

// setWakeTime requires loop.mu, unless the caller is the loop and it is not sleeping.
func (d *epollDriver) setWakeTime(at clock.Time) {
	if at == d.wakeTime {
		return
	}
	d.wakeTime = at
	var deadline time.Time
	if at == interrupted {
		deadline = time.Unix(1, 0)
	} else if at != 0 {
		deadline = time.Now().Add(d.loop.server.clock.Until(at))
	}
	_ = d.file.SetReadDeadline(deadline) // newNativeDriver verified that deadlines are supported
}

func (d *epollDriver) attach(c *Conn) error { return d.updateRegistration(unix.EPOLL_CTL_ADD, c) }

func (d *epollDriver) updateInterest(c *Conn) {
	_ = d.updateRegistration(unix.EPOLL_CTL_MOD, c) // changing a registration needs no resources
	// If the socket was in the last round's events and is ready for its new interest, Go's
	// poller is not notified, because the socket is still on epoll's ready list.
	d.mayHaveEvents = true
}

func (d *epollDriver) updateRegistration(op int, c *Conn) error {
	event := unix.EpollEvent{Fd: c.slot}
	if c.interest&readable != 0 {
		event.Events |= unix.EPOLLIN | unix.EPOLLRDHUP
	}
	if c.interest&hangup != 0 {
		event.Events |= unix.EPOLLRDHUP
	}
	if c.interest&writable != 0 {
		event.Events |= unix.EPOLLOUT
	}
	if c.interest == 0 {
		event.Events = unix.EPOLLET // EPOLLERR and EPOLLHUP cannot be masked, only reported once
	}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(d.fd, op, int(c.fd), &event))
}

func (d *epollDriver) read(c *Conn, p []byte) (int, error) {
	n, errno := transferBytes(unix.SYS_RECVFROM, c.fd, p)
	switch {
	case errno == unix.EAGAIN:
		return 0, nil
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, io.EOF
	}
	d.mayHaveEvents = d.mayHaveEvents || n == len(p)
	return n, nil
}

func (d *epollDriver) hasInput(c *Conn) bool {
	unreadBytes, _ := unix.IoctlGetInt(int(c.fd), unix.SIOCINQ) // zero on error
	return unreadBytes != 0
}

func (d *epollDriver) enableKeepAliveProbes(c *Conn) error {
	setOption := func(option, value int) error { return unix.SetsockoptInt(int(c.fd), unix.IPPROTO_TCP, option, value) }
	return errors.Join(
		setOption(unix.TCP_KEEPIDLE, int(keepAliveIdle/time.Second)),
		setOption(unix.TCP_KEEPINTVL, int(keepAliveInterval/time.Second)),
		setOption(unix.TCP_KEEPCNT, keepAliveCount))
}

func (d *epollDriver) write(c *Conn, p []byte) (int, error) {
	n, errno := transferBytes(unix.SYS_SENDTO, c.fd, p)
	if errno != 0 && errno != unix.EAGAIN {
		return 0, errno
	}
	return n, nil
}

// transferBytes calls recvfrom or sendto, which are faster than read and write. A
// non-blocking call never returns EINTR.
func transferBytes(call uintptr, fd int32, p []byte) (int, syscall.Errno) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

func (d *epollDriver) closeWrite(c *Conn) error {
	if _, _, errno := unix.RawSyscall(unix.SYS_SHUTDOWN, uintptr(c.fd), unix.SHUT_WR, 0); errno != 0 {
		return errno
	}
	return nil
}

func (d *epollDriver) close(c *Conn) {
	// A forked child that has not called exec keeps the descriptor open. Without the
	// explicit removal, its events would go to the slot's next connection.
	_ = d.updateRegistration(unix.EPOLL_CTL_DEL, c)
	_, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(c.fd), 0, 0)
}
