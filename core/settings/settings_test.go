package settings

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

func TestCheckNamesTheSetting(t *testing.T) {
	acceptor := func(given Acceptor) Config { return Config{Acceptors: []Acceptor{{URL: "ws://[::1]:0/"}, given}} }
	setting := func(given AddressSetting) Config {
		given.Match = "#"
		return Config{AddressSettings: []AddressSetting{given}}
	}
	for _, c := range []struct {
		path   string
		config Config
	}{
		{"max-message-size", Config{MaxMessageSize: -2}},
		{"min-large-message-size", Config{MinLargeMessageSize: 1 << 30}},
		{"critical-analyzer-timeout", Config{CriticalAnalyzerTimeout: 120}},
		{"critical-analyzer-check-period", Config{CriticalAnalyzerCheckPeriod: -time.Second}},
		{"critical-analyzer-policy", Config{CriticalAnalyzerPolicy: "exit"}},
		{"admin.listen", Config{Admin: Admin{Listen: "8161"}}},
		{"acceptors[1].url", acceptor(Acceptor{})},
		{"acceptors[1].url", acceptor(Acceptor{URL: "amqp://host:5672"})},
		{"acceptors[1].url", acceptor(Acceptor{URL: "tcp://host"})},
		{"acceptors[1].url", acceptor(Acceptor{URL: "tcp://host:70000"})},
		{"acceptors[1].url", acceptor(Acceptor{URL: "tcp://host:1?protocols=AMQP"})},
		{"acceptors[1].protocols", acceptor(Acceptor{URL: "tcp://host:1", Protocols: []string{"CORE"}})},
		{"acceptors[1].certificate-file", acceptor(Acceptor{URL: "wss://host:1"})},
		{"acceptors[1].key-file", acceptor(Acceptor{URL: "tls://host:1", TLS: TLS{CertificateFile: "check.go", KeyFile: "absent"}})},
		{"acceptors[1].key-file", acceptor(Acceptor{URL: "tcp://host:1", TLS: TLS{KeyFile: "check.go"}})},
		{"acceptors[1].allowed-origins", acceptor(Acceptor{URL: "ws://host:1", AllowedOrigins: []string{"example.com"}})},
		{"address-settings[0].match", Config{AddressSettings: []AddressSetting{{}}}},
		{"address-settings[0].page-full-policy", setting(AddressSetting{PageFullPolicy: Page})},
		{"address-settings[0].max-delivery-attempts", setting(AddressSetting{MaxDeliveryAttempts: new(0)})},
		{"address-settings[0].redelivery-delay-multiplier", setting(AddressSetting{RedeliveryDelayMultiplier: new(0.5)})},
		{"address-settings[0].default-ring-size", setting(AddressSetting{DefaultRingSize: new(0)})},
		{"addresses[0].multicast[0].name", Config{Addresses: []Address{{Name: "a", Anycast: []Queue{{Name: "q"}}, Multicast: []Queue{{Name: "q"}}}}}},
		{"diverts[0].forwarding-address", Config{Diverts: []Divert{{Name: "d", Address: "a"}}}},
	} {
		_, err := Check(c.config)
		if failure, ok := errors.AsType[*Error](err); !ok || failure.Path != c.path {
			t.Errorf("got %v, want an error about %s", err, c.path)
		}
	}
}

func TestCheckNormalisesACopy(t *testing.T) {
	build := func(protocol string, policy FullPolicy) Config {
		return Config{
			Acceptors:       []Acceptor{{URL: "tcp://host:1", Protocols: []string{protocol}}},
			AddressSettings: []AddressSetting{{Match: "#", AddressFullPolicy: policy}, DefaultAddressSetting()},
			Addresses:       []Address{{Name: "topic", Multicast: []Queue{}}},
		}
	}
	given := build("MQTT", "Drop")
	checked, err := Check(given)
	if err != nil || !reflect.DeepEqual(checked, build("mqtt", Drop)) || !reflect.DeepEqual(given, build("MQTT", "Drop")) {
		t.Errorf("%+v became %+v (%v)", given, checked, err)
	}
}

func TestWhatIsTurnedOffBecomesEndless(t *testing.T) {
	config := WithDefaults(Config{MaxMessageSize: Unlimited, MaxQueues: Unlimited, MessageExpiryScanPeriod: -1, GlobalMaxSize: -1})
	if config.MaxMessageSize < 1<<50 || config.MaxQueues < 1<<30 || config.MessageExpiryScanPeriod < 1e5*time.Hour || config.GlobalMaxSize <= 0 {
		t.Errorf("got %+v", config)
	}
	if again := WithDefaults(config); !reflect.DeepEqual(again, config) {
		t.Errorf("a second time gave %+v", again)
	}
}

func TestGlobalMaxSizeFollowsTheSmallestLimit(t *testing.T) {
	unlimited := func() (uint64, error) { return 0, memlimit.ErrNoLimit }
	for want, limits := range map[Size][]memlimit.Provider{
		64 << 20:  {memlimit.Limit(256 << 20), memlimit.Limit(64 << 30)},
		512 << 20: {unlimited, memlimit.Limit(2 << 30)},
		1 << 30:   {unlimited, memlimit.Limit(64 << 30)},
	} {
		if got := defaultGlobalMaxSize(limits...); got != want {
			t.Errorf("got %d, want %d", got, want)
		}
	}
}
