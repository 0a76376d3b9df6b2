// Package leakcheck fails a package's tests if they leave goroutines behind. It
// is a part of the broker and not for import.
package leakcheck

import (
	"fmt"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// patience is more than goleak's own, which a busy machine can exceed.
const patience = time.Minute

// Main is the body of a TestMain.
func Main(m *testing.M) {
	// Importing gnet starts two goroutines.
	present := goleak.IgnoreCurrent()
	status := m.Run()
	for deadline := time.Now().Add(patience); status == 0; {
		leak := goleak.Find(present)
		if leak == nil {
			break
		}
		if time.Now().After(deadline) {
			fmt.Println(leak)
			status = 1
		}
	}
	os.Exit(status)
}
