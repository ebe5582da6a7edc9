package sandbox

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// reservations keeps a UDP socket open on each port that was handed out. That
// leaves the port free for TCP, and tells every process that it is spoken for.
var reservations sync.Map // address → net.PacketConn

// FreeAddress returns a loopback host:port on which nothing listens, and which
// no other call returns while this process lives. The port is below the
// kernel's range for outgoing connections, any of which could otherwise take it
// before its server starts, or while that is down.
func FreeAddress() (string, error) {
	const first, last = 10000, 32767
	for range 100 {
		address := net.JoinHostPort("127.0.0.1", strconv.Itoa(first+rand.IntN(last-first)))
		reservation, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		if listener, err := net.Listen("tcp", address); err == nil {
			reservations.Store(address, reservation)
			return address, listener.Close()
		}
		_ = reservation.Close()
	}
	return "", errors.New("cannot listen on any port of 127.0.0.1")
}
