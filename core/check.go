package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/wildcard"
)

// CheckConfig checks what only the core can judge: names, filters and diverts.
func CheckConfig(config settings.Config) error {
	queueNames := map[string]bool{}
	for _, configured := range config.Addresses {
		if _, queueName, err := parseName(configured.Name); err != nil {
			return fmt.Errorf("address %q: %w", configured.Name, err)
		} else if queueName != "" {
			return fmt.Errorf(`address %q: "::" would name a queue; list the queue under anycast or multicast`, configured.Name)
		}
		for _, q := range slices.Concat(configured.Anycast, configured.Multicast) {
			_, err := parseSelector(q.Filter)
			if err = cmp.Or(err, checkQueueName(q.Name)); err != nil {
				return fmt.Errorf("queue %q of address %q: %w", q.Name, configured.Name, err)
			}
			if queueNames[q.Name] {
				return fmt.Errorf("queue %q is defined twice; a queue's name is unique in the whole broker", q.Name)
			}
			queueNames[q.Name] = true
		}
	}
	for _, block := range config.AddressSettings {
		err := checkAddressName(block.Match)
		for _, target := range []*string{block.DeadLetterAddress, block.ExpiryAddress} {
			if target != nil && *target != "" {
				err = cmp.Or(err, checkPlainAddress(*target))
			}
		}
		if err != nil {
			return fmt.Errorf("address settings for %q: %w", block.Match, err)
		}
	}
	for _, setting := range config.SecuritySettings {
		if err := checkSecurityMatch(setting.Match); err != nil {
			return fmt.Errorf("security settings for %q: %w", setting.Match, err)
		}
	}
	_, err := parseDiverts(config.Diverts)
	return err
}

func checkPlainAddress(name string) error {
	_, queueName, err := parseName(name)
	if err == nil && (queueName != "" || wildcard.IsPattern(name)) {
		return fmt.Errorf("%w: %q must be a plain address, with no wildcard and no queue", ErrInvalid, name)
	}
	return err
}

func checkSecurityMatch(match string) error {
	addressName, queueName, err := parseName(match)
	if err != nil {
		return err
	}
	if queueName != "" && (wildcard.IsPattern(addressName) || wildcard.IsPattern(queueName) || strings.Contains(match, access.UserWord)) {
		return fmt.Errorf("%w: a match that names a queue takes no wildcard and no %s", ErrInvalid, access.UserWord)
	}
	for word := range wildcard.Words(addressName) {
		if word != access.UserWord && strings.Contains(strings.ToLower(word), access.UserWord) {
			return fmt.Errorf("%w: write %s in lower case and as a whole word between dots, as in devices.%[2]s.#", ErrInvalid, access.UserWord)
		}
	}
	return nil
}
