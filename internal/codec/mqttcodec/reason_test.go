package mqttcodec

import "testing"

func TestReturnCode(t *testing.T) {
	for code, expected := range map[ReasonCode]byte{
		Success: 0, UnsupportedProtocolVersion: 1, ClientIdentifierNotValid: 2,
		ServerUnavailable: 3, QuotaExceeded: 3, BadUserNameOrPassword: 4, NotAuthorized: 5, Banned: 5,
	} {
		if actual, ok := code.ReturnCode(); actual != expected || !ok {
			t.Errorf("%v: %d, %v", code, actual, ok)
		}
	}
	if actual, ok := MalformedPacket.ReturnCode(); ok || actual == 0 {
		t.Errorf("a malformed packet has return code %d, %v", actual, ok)
	}
}

func TestNames(t *testing.T) {
	for actual, expected := range map[string]string{
		SessionTakenOver.String(): "session taken over", ReasonCode(0xFF).String(): "reason code 0xFF",
		AUTH.String(): "AUTH", Type(16).String(): "packet type 16", V311.String(): "3.1.1",
	} {
		if actual != expected {
			t.Errorf("actual %q, expected %q", actual, expected)
		}
	}
}
