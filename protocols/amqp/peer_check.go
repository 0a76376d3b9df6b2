package amqp

import "errors"

var errStoredHead = errors.New("the head is not as a broker keeps it")

func (codec) Check(head, body []byte, whole bool) error {
	var arrival arrival
	if err := arrival.parse(head); err != nil {
		return err
	}
	if arrival.headBytes != len(head) || len(arrival.deliveryAnnotations) > 0 {
		return errStoredHead
	}
	if whole {
		return arrival.inspectWith(body)
	}
	return arrival.inspect()
}

func (codec) ScanBody(head []byte) func(chunk []byte, last bool) error {
	sections := layoutOf(head)
	scanner := sections.scanBody()
	return func(chunk []byte, last bool) error {
		if err := scanner.scan(chunk); err != nil || !last {
			return err
		}
		return scanner.end()
	}
}
