package core

import (
	"reflect"
	"testing"
)

func FuzzDirections(f *testing.F) {
	const node = "0b1f7a52-6d5c-4a3e-9d53-1f2c3b4a5d6e"
	seed := journey{moved: true, attempts: 2}.append(appendHeading(nil, 1_800_000_000_000, "client"))
	for _, one := range []part{
		{kind: audiencePart, path: []string{node}, upTo: 7, except: []string{"kept"}},
		{kind: namedPart, queue: queueName{Address: "orders", Name: "orders"}},
		{kind: stagedPart, queue: queueName{Address: "orders.#", Name: "shared", Multicast: true}},
	} {
		seed = one.append(seed, "orders")
		f.Add(string(seed))
	}
	f.Fuzz(func(t *testing.T, directions string) {
		_, _, itinerary, err := parseHeading(directions)
		if err != nil {
			return
		}
		trip, parts, err := parseItinerary(itinerary, "orders")
		if err != nil {
			return
		}
		written := trip.append(nil)
		for _, one := range parts {
			written = one.append(written, "orders")
		}
		tripAgain, partsAgain, err := parseItinerary(string(written), "orders")
		if err != nil || tripAgain != trip || !reflect.DeepEqual(partsAgain, parts) {
			t.Errorf("%+v %+v came back as %+v %+v, %v", trip, parts, tripAgain, partsAgain, err)
		}
	})
}

// Stored messages and other nodes rely on these.
func TestDirectionsAndHomesKeepTheirFormats(t *testing.T) {
	deliverAt, sender, itinerary, err := parseHeading("\x01\x05\x01c" + "\x01\x00\x02\x01" + "\x01\x00\x07\x01\x01k" + "\x03\x00\x01\x00\x01q")
	if err != nil || deliverAt != 5 || sender != "c" {
		t.Fatalf("the heading is %d %q, %v", deliverAt, sender, err)
	}
	trip, parts, err := parseItinerary(itinerary, "a")
	wanted := []part{{kind: audiencePart, upTo: 7, except: []string{"k"}}, {kind: stagedPart, queue: queueName{"a", "q", true}}}
	if err != nil || trip != (journey{moved: true, attempts: 2, redelivered: true}) || !reflect.DeepEqual(parts, wanted) {
		t.Errorf("the itinerary is %+v %+v, %v", trip, parts, err)
	}
	if slot, rank := slotOf("123456789"), weight("7", "n"); slot != 0xCBF43926%1024 || rank != 0x8f8a64f5feb465a6 {
		t.Errorf("the slot is %d and the weight %#x", slot, rank)
	}
}
