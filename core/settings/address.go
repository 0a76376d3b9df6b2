package settings

import "time"

// AddressSetting applies to the addresses that Match covers. For each field, the
// most specific match that sets it wins.
type AddressSetting struct {
	Match string `yaml:"match"`

	MaxSizeBytes         *Size          `yaml:"max-size-bytes"`
	MaxSizeMessages      *int           `yaml:"max-size-messages"`
	AddressFullPolicy    FullPolicy     `yaml:"address-full-policy"`
	PageLimitBytes       *Size          `yaml:"page-limit-bytes"`
	PageFullPolicy       FullPolicy     `yaml:"page-full-policy"`
	BlockTimeout         *time.Duration `yaml:"block-timeout"`
	MaxSubscriberBacklog *Size          `yaml:"max-subscriber-backlog"`

	DefaultAddressRoutingType RoutingType    `yaml:"default-address-routing-type"`
	AutoCreateAddresses       *bool          `yaml:"auto-create-addresses"`
	AutoCreateQueues          *bool          `yaml:"auto-create-queues"`
	AutoCreateDurable         *bool          `yaml:"auto-create-durable"`
	AutoDeleteAddresses       *bool          `yaml:"auto-delete-addresses"`
	AutoDeleteAddressesDelay  *time.Duration `yaml:"auto-delete-addresses-delay"`
	AutoDeleteQueues          *bool          `yaml:"auto-delete-queues"`
	AutoDeleteQueuesDelay     *time.Duration `yaml:"auto-delete-queues-delay"`

	MaxDeliveryAttempts                *int           `yaml:"max-delivery-attempts"`
	RedeliveryDelay                    *time.Duration `yaml:"redelivery-delay"`
	RedeliveryDelayMultiplier          *float64       `yaml:"redelivery-delay-multiplier"`
	MaxRedeliveryDelay                 *time.Duration `yaml:"max-redelivery-delay"`
	RedeliveryCollisionAvoidanceFactor *float64       `yaml:"redelivery-collision-avoidance-factor"`
	AckTimeout                         *time.Duration `yaml:"ack-timeout"`
	DeadLetterAddress                  *string        `yaml:"dead-letter-address"`
	ExpiryAddress                      *string        `yaml:"expiry-address"`
	ExpiryDelay                        *time.Duration `yaml:"expiry-delay"`
	RelativeExpiry                     *bool          `yaml:"relative-expiry"`
	IDCacheSize                        *int           `yaml:"id-cache-size"`
	UntypedBody                        BodyType       `yaml:"untyped-body"`
	EnableIngressTimestamp             *bool          `yaml:"enable-ingress-timestamp"`
	RedistributionDelay                *time.Duration `yaml:"redistribution-delay"`

	FairDispatch            *bool              `yaml:"fair-dispatch"`
	SlowConsumerThreshold   *float64           `yaml:"slow-consumer-threshold"`
	SlowConsumerCheckPeriod *time.Duration     `yaml:"slow-consumer-check-period"`
	SlowConsumerPolicy      SlowConsumerPolicy `yaml:"slow-consumer-policy"`

	DefaultMaxConsumers   *int    `yaml:"default-max-consumers"`
	DefaultExclusiveQueue *bool   `yaml:"default-exclusive-queue"`
	DefaultLastValueQueue *bool   `yaml:"default-last-value-queue"`
	DefaultLastValueKey   *string `yaml:"default-last-value-key"`
	DefaultRingSize       *int    `yaml:"default-ring-size"`
	DefaultGroupBuckets   *int    `yaml:"default-group-buckets"`
	DefaultGroupRebalance *bool   `yaml:"default-group-rebalance"`
	DefaultGroupFirstKey  *string `yaml:"default-group-first-key"`
}

// FullPolicy says what happens to a message for an address that is full.
type FullPolicy string

// The policies for a full address.
const (
	Page  FullPolicy = "PAGE"
	Block FullPolicy = "BLOCK"
	Drop  FullPolicy = "DROP"
	Fail  FullPolicy = "FAIL"
)

// RoutingType says whether one queue of an address gets a message, or all.
type RoutingType string

// The routing types.
const (
	Anycast   RoutingType = "ANYCAST"
	Multicast RoutingType = "MULTICAST"
)

// BodyType says how to treat a body whose sender gave no hint of its type.
type BodyType string

// The types for an untyped body.
const (
	BytesBody BodyType = "BYTES"
	TextBody  BodyType = "TEXT"
)

// SlowConsumerPolicy says what happens to a consumer that acks too slowly.
type SlowConsumerPolicy string

// The policies for a slow consumer.
const (
	Notify SlowConsumerPolicy = "NOTIFY"
	Kill   SlowConsumerPolicy = "KILL"
)

// DefaultAddressSetting sets every field, and lies beneath all matches.
func DefaultAddressSetting() AddressSetting {
	return AddressSetting{
		Match: "#",

		MaxSizeBytes:         new(Size(Unlimited)),
		MaxSizeMessages:      new(Unlimited),
		AddressFullPolicy:    Page,
		PageLimitBytes:       new(Size(Unlimited)),
		PageFullPolicy:       Block,
		BlockTimeout:         new(time.Duration(0)),
		MaxSubscriberBacklog: new(Size(1 << 30)),

		DefaultAddressRoutingType: Anycast,
		AutoCreateAddresses:       new(true),
		AutoCreateQueues:          new(true),
		AutoCreateDurable:         new(true),
		AutoDeleteAddresses:       new(true),
		AutoDeleteAddressesDelay:  new(time.Duration(0)),
		AutoDeleteQueues:          new(true),
		AutoDeleteQueuesDelay:     new(time.Duration(0)),

		MaxDeliveryAttempts:                new(10),
		RedeliveryDelay:                    new(time.Duration(0)),
		RedeliveryDelayMultiplier:          new(1.0),
		MaxRedeliveryDelay:                 new(time.Duration(0)),
		RedeliveryCollisionAvoidanceFactor: new(0.0),
		AckTimeout:                         new(time.Duration(0)),
		DeadLetterAddress:                  new("DLQ"),
		ExpiryAddress:                      new(""),
		ExpiryDelay:                        new(time.Duration(0)),
		RelativeExpiry:                     new(false),
		IDCacheSize:                        new(20000),
		UntypedBody:                        BytesBody,
		EnableIngressTimestamp:             new(false),
		RedistributionDelay:                new(time.Duration(0)),

		FairDispatch:            new(true),
		SlowConsumerThreshold:   new(float64(Unlimited)),
		SlowConsumerCheckPeriod: new(5 * time.Second),
		SlowConsumerPolicy:      Notify,

		DefaultMaxConsumers:   new(Unlimited),
		DefaultExclusiveQueue: new(false),
		DefaultLastValueQueue: new(false),
		DefaultLastValueKey:   new(""),
		DefaultRingSize:       new(Unlimited),
		DefaultGroupBuckets:   new(Unlimited),
		DefaultGroupRebalance: new(false),
		DefaultGroupFirstKey:  new(""),
	}
}
