package mqtt

import "errors"

func (codec) Check(head, _ []byte, _ bool) error {
	if len(head) < headFixedBytes || head[0] != headVersion || headQoS(head) > 2 {
		return errors.New("the head is not as a broker keeps it")
	}
	return headProperties(head).CheckForwarded()
}
