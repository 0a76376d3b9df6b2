package access

import (
	"cmp"
	"slices"
	"strings"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/wildcard"
)

// UserWord stands for the user's name in a match.
const UserWord = "{user}"

// Rules are the security settings. They never change, and are safe for concurrent use.
type Rules struct {
	// all runs from the most specific to the least, and the tree holds indexes into it.
	all  []rule
	tree wildcard.Tree[[]int]
	// ofQueues are the matches of the form address::queue.
	ofQueues map[[2]string]rule
}

type rule struct {
	words    []string
	personal bool
	roles    [permissions][]string
}

// NewRules prepares the settings for checking.
func NewRules(given []settings.SecuritySetting) *Rules {
	given = slices.Clone(given)
	slices.SortStableFunc(given, func(a, b settings.SecuritySetting) int {
		return cmp.Or(wildcard.CompareSpecificity(b.Match, a.Match), strings.Count(a.Match, UserWord)-strings.Count(b.Match, UserWord))
	})
	rules := &Rules{ofQueues: map[[2]string]rule{}}
	indexes := map[string][]int{}
	for _, setting := range given {
		added := rule{words: slices.Collect(wildcard.Words(setting.Match)), roles: [permissions][]string{
			setting.Send, setting.Consume, setting.Browse, setting.CreateAddress, setting.DeleteAddress,
			setting.CreateDurableQueue, setting.DeleteDurableQueue, setting.CreateNonDurableQueue, setting.DeleteNonDurableQueue,
			slices.Concat(setting.View, setting.Manage), slices.Concat(setting.Edit, setting.Manage), setting.Manage,
		}}
		if address, queue, found := strings.Cut(setting.Match, "::"); found {
			rules.ofQueues[[2]string{address, queue}] = added
			continue
		}
		added.personal = slices.Contains(added.words, UserWord)
		pattern := strings.Join(added.with("*"), ".")
		indexes[pattern] = append(indexes[pattern], len(rules.all))
		rules.tree.Set(pattern, indexes[pattern])
		rules.all = append(rules.all, added)
	}
	return rules
}

// Empty reports that there are no settings.
func (rules *Rules) Empty() bool { return len(rules.all)+len(rules.ofQueues) == 0 }

// Allows reports whether an identity has a permission on an address, or on one queue
// of it. For a wildcard, it must have it on every address that the wildcard covers.
func (rules *Rules) Allows(identity *Identity, permission Permission, address, queue string) bool {
	switch {
	case identity == nil:
		return false
	case identity.Trusted:
		return true
	case rules.Empty():
		return permission < View || slices.Contains(identity.Roles, AdminRole)
	case permission < View:
	// Without the name, or one called "activemq" would have the whole broker by a match of {user}.#.
	case rules.allowsName(&Identity{Roles: identity.Roles}, permission, ManagementAddress):
		return true
	case address == ManagementAddress:
		return false
	}
	if own, found := rules.ofQueues[[2]string{address, queue}]; found {
		return identity.hasAny(own.roles[permission])
	}
	if wildcard.IsPattern(address) {
		return rules.allowsPattern(identity, permission, slices.Collect(wildcard.Words(address)))
	}
	return rules.allowsName(identity, permission, address)
}

// Confines reports whether a match with the user's name in it decides on an address.
func (rules *Rules) Confines(identity *Identity, address string) bool {
	decisive := rules.find(identity, address)
	return decisive != nil && decisive.personal
}

func (rules *Rules) allowsName(identity *Identity, permission Permission, address string) bool {
	decisive := rules.find(identity, address)
	return decisive != nil && identity.hasAny(decisive.roles[permission])
}

// find returns the most specific rule that covers an address, or nil.
func (rules *Rules) find(identity *Identity, address string) *rule {
	var room [8][]int
	best := len(rules.all)
	for _, indexes := range rules.tree.Match(address, room[:0]) {
		for _, index := range indexes {
			if index < best && rules.all[index].fits(identity, address) {
				best = index
			}
		}
	}
	if best == len(rules.all) {
		return nil
	}
	return &rules.all[best]
}

func (rules *Rules) allowsPattern(identity *Identity, permission Permission, wanted []string) bool {
	for index := range rules.all {
		one := &rules.all[index]
		if !one.appliesTo(identity) {
			continue
		}
		words := one.with(userEscaper.Replace(identity.User))
		if !identity.hasAny(one.roles[permission]) {
			if wildcard.Overlaps(words, wanted) {
				return false
			}
		} else if wildcard.Covers(words, wanted) {
			return true
		}
	}
	return false
}

// userEscaper makes a name one word with no wildcard, as MQTT does with a level.
var userEscaper = strings.NewReplacer(`\`, `\\`, ".", `\.`, "*", `\*`, "#", `\#`)

// fits finishes the tree's match, in which the user's name was any word.
func (one *rule) fits(identity *Identity, address string) bool {
	if !one.personal || !one.appliesTo(identity) {
		return !one.personal
	}
	user, index := userEscaper.Replace(identity.User), 0
	for word := range wildcard.Words(address) {
		switch {
		case index == len(one.words) || one.words[index] == "#" && !slices.Contains(one.words[index:], UserWord):
			return true
		case one.words[index] == "#":
			return wildcard.Covers(one.with(user), slices.Collect(wildcard.Words(address)))
		case one.words[index] == UserWord && word != user:
			return false
		}
		index++
	}
	return true
}

// appliesTo keeps a match that confines some roles from getting in the way of others.
func (one *rule) appliesTo(identity *Identity) bool {
	if !one.personal {
		return true
	}
	named := false
	for _, roles := range one.roles {
		if identity.hasAny(roles) {
			return identity.User != ""
		}
		named = named || len(roles) > 0
	}
	return !named && identity.User != ""
}

func (one *rule) with(user string) []string {
	if !one.personal {
		return one.words
	}
	words := slices.Clone(one.words)
	for index, word := range words {
		if word == UserWord {
			words[index] = user
		}
	}
	return words
}

func (identity *Identity) hasAny(roles []string) bool {
	for _, role := range roles {
		if slices.Contains(identity.Roles, role) {
			return true
		}
	}
	return false
}
