package core

import (
	"cmp"
	"encoding/binary"
	"reflect"
	"slices"
	"sync"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/wildcard"
)

// policy is the address settings of one address, with every field set.
type policy = settings.AddressSetting

// policies merges the address settings that match a name. Names that match the
// same ones share the result, so that a new name costs no memory.
type policies struct {
	// blocks run from the least specific to the most, and matches holds their indexes.
	blocks  []settings.AddressSetting
	matches wildcard.Tree[[]int]
	base    *policy

	mutex  sync.RWMutex
	merged map[string]*policy
}

func newPolicies(blocks []settings.AddressSetting) *policies {
	all := &policies{blocks: slices.Clone(blocks), base: new(settings.DefaultAddressSetting()), merged: map[string]*policy{}}
	slices.SortStableFunc(all.blocks, func(a, b settings.AddressSetting) int {
		return wildcard.CompareSpecificity(a.Match, b.Match)
	})
	indexes := map[string][]int{}
	for index, block := range all.blocks {
		indexes[block.Match] = append(indexes[block.Match], index)
		all.matches.Set(block.Match, indexes[block.Match])
	}
	return all
}

func (b *Broker) policyOf(addressName string) *policy {
	if b.remote != nil && isInternal(addressName) {
		return b.policies.Load().internalPolicy(addressName)
	}
	return b.policies.Load().of(addressName)
}

func (a *address) policy() *policy { return a.rules.Load() }

func (q *queue) policy() *policy { return q.address.rules.Load() }

func (all *policies) of(addressName string) *policy {
	if len(all.blocks) == 0 {
		return all.base
	}
	var matchRoom [8][]int
	indexes, key := make([]int, 0, 8), make([]byte, 0, 16)
	for _, matched := range all.matches.Match(addressName, matchRoom[:0]) {
		indexes = append(indexes, matched...)
	}
	slices.Sort(indexes)
	for _, index := range indexes {
		key = binary.AppendUvarint(key, uint64(index))
	}
	all.mutex.RLock()
	merged := all.merged[string(key)]
	all.mutex.RUnlock()
	if merged != nil {
		return merged
	}

	merged = new(*all.base)
	for _, index := range indexes {
		overlay(reflect.ValueOf(merged).Elem(), reflect.ValueOf(all.blocks[index]))
	}
	all.mutex.Lock()
	defer all.mutex.Unlock()
	all.merged[string(key)] = cmp.Or(all.merged[string(key)], merged)
	return merged
}

func overlay(into, from reflect.Value) {
	for index := range from.NumField() {
		if field := from.Field(index); !field.IsZero() {
			into.Field(index).Set(field)
		}
	}
}
