package auth

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/crypto/argon2"
)

// A stored hash is "$scheme$" and that scheme's fields.
const (
	schemeNative          = "pbkdf2-sha256" // iterations$salt$sum
	schemeMosquittoSHA512 = "6"             // salt$sum
	schemeMosquittoPBKDF2 = "7"             // iterations$salt$sum
	schemeArgon2id        = "argon2id"      // v=19$m=KiB,t=passes,p=lanes$salt$sum
	schemeRabbitSHA256    = "rabbit_password_hashing_sha256"
	schemeRabbitSHA512    = "rabbit_password_hashing_sha512"
)

const (
	// pbkdf2Iterations is low enough for many devices to log in soon after a restart;
	// see BenchmarkFirstLogin. PBKDF2 needs almost no memory.
	pbkdf2Iterations = 10_000
	saltSize         = 16
	maxPasswordBytes = 1024

	// These limits bound the CPU time and memory of an imported hash.
	maxIterations      = 1_000_000
	maxArgon2MemoryKiB = 64 << 10
	maxArgon2Passes    = 16
)

var defaultDummyHash = formatNativeHash(make([]byte, saltSize), make([]byte, sha256.Size))

// HashPassword returns a salted, slow hash for Account.PasswordHash.
func HashPassword(password string) (string, error) {
	if password == "" || len(password) > maxPasswordBytes {
		return "", fmt.Errorf("a password has 1 to %d bytes, not %d", maxPasswordBytes, len(password))
	}
	salt := make([]byte, saltSize)
	rand.Read(salt)
	sum, err := pbkdf2.Key(sha256.New, password, salt, pbkdf2Iterations, sha256.Size)
	return formatNativeHash(salt, sum), err
}

func formatNativeHash(salt, sum []byte) string {
	encode := base64.RawStdEncoding.EncodeToString
	return fmt.Sprintf("$%s$%d$%s$%s", schemeNative, pbkdf2Iterations, encode(salt), encode(sum))
}

// HashFromRabbitMQ converts the management API's hashing_algorithm and
// password_hash to an Account.PasswordHash. It is the inverse of HashToRabbitMQ.
func HashFromRabbitMQ(algorithm, passwordHash string) (string, error) {
	if passwordHash == "" {
		return "", nil
	}
	if algorithm == "" {
		algorithm = schemeRabbitSHA256
	}
	if !strings.HasPrefix(passwordHash, "$") {
		passwordHash = "$" + algorithm + "$" + passwordHash
	}
	_, err := parseHash(passwordHash)
	return passwordHash, err
}

// HashToRabbitMQ converts a hash to the management API's form. RabbitMQ can verify
// only the hashes that were imported from RabbitMQ.
func HashToRabbitMQ(hash string) (algorithm, passwordHash string) {
	switch scheme, rest, _ := strings.Cut(strings.TrimPrefix(hash, "$"), "$"); scheme {
	case "":
		return schemeRabbitSHA256, ""
	case schemeRabbitSHA256, schemeRabbitSHA512:
		return scheme, rest
	}
	return "wrenmq", hash
}

func verifyPassword(hash string, password []byte) bool {
	h, err := parseHash(hash)
	return err == nil && subtle.ConstantTimeCompare(h.derive(password), h.sum) == 1
}

type parsedHash struct {
	sum    []byte
	derive func(password []byte) []byte
}

// errMalformedHash does not quote the hash, which may be a password by mistake.
var errMalformedHash = errors.New("the password hash is malformed or truncated")

func parseHash(text string) (parsedHash, error) {
	fields := strings.SplitN(text, "$", 7)
	if len(fields) < 3 || fields[0] != "" {
		return parsedHash{}, errors.New("the password is not hashed")
	}
	switch scheme, fields := fields[1], fields[2:]; scheme {
	case schemeNative:
		return parsePBKDF2(fields, sha256.New)
	case schemeMosquittoPBKDF2:
		return parsePBKDF2(fields, sha512.New)
	case schemeArgon2id:
		return parseArgon2id(fields)
	case schemeRabbitSHA256:
		return parseRabbit(fields, sha256.New)
	case schemeRabbitSHA512:
		return parseRabbit(fields, sha512.New)
	case schemeMosquittoSHA512:
		salt, sum, ok := decodeSaltAndSum(fields)
		if !ok || len(sum) != sha512.Size {
			return parsedHash{}, errMalformedHash
		}
		return parsedHash{sum, func(password []byte) []byte { return computeDigest(sha512.New(), password, salt) }}, nil
	}
	return parsedHash{}, errors.New("the password hash is of an unknown kind; known are Mosquitto's $6$, $7$ and $argon2id$, and RabbitMQ's SHA-256 and SHA-512")
}

func parsePBKDF2(fields []string, newHash func() hash.Hash) (parsedHash, error) {
	count, err := strconv.Atoi(fields[0])
	salt, sum, ok := decodeSaltAndSum(fields[1:])
	if err != nil || !ok || len(sum) != newHash().Size() {
		return parsedHash{}, errMalformedHash
	}
	if count < 1 || count > maxIterations {
		return parsedHash{}, fmt.Errorf("the password hash has %d iterations, and 1 to %d are supported", count, maxIterations)
	}
	return parsedHash{sum, func(password []byte) []byte {
		key, _ := pbkdf2.Key(newHash, string(password), salt, count, len(sum)) // an error yields nil, which matches no sum
		return key
	}}, nil
}

// argon2Mu serializes Argon2 hashes, so that only one holds its memory at a time.
var argon2Mu sync.Mutex

func parseArgon2id(fields []string) (parsedHash, error) {
	if len(fields) != 4 || fields[0] != "v=19" {
		return parsedHash{}, errMalformedHash
	}
	var memory, passes uint32
	var lanes uint8
	_, err := fmt.Sscanf(fields[1], "m=%d,t=%d,p=%d", &memory, &passes, &lanes)
	salt, sum, ok := decodeSaltAndSum(fields[2:])
	if err != nil || !ok || passes == 0 || lanes == 0 || len(sum) < 16 || len(sum) > 128 {
		return parsedHash{}, errMalformedHash
	}
	if memory > maxArgon2MemoryKiB || passes > maxArgon2Passes {
		return parsedHash{}, fmt.Errorf("the password hash has the cost m=%d,t=%d, and the limit is m=%d,t=%d", memory, passes, maxArgon2MemoryKiB, maxArgon2Passes)
	}
	return parsedHash{sum, func(password []byte) []byte {
		argon2Mu.Lock()
		defer argon2Mu.Unlock()
		return argon2.IDKey(password, salt, passes, memory, lanes, uint32(len(sum)))
	}}, nil
}

func parseRabbit(fields []string, newHash func() hash.Hash) (parsedHash, error) {
	const saltSize = 4
	raw, err := decodeBase64(fields[0])
	if err != nil || len(fields) != 1 || len(raw) != saltSize+newHash().Size() {
		return parsedHash{}, errMalformedHash
	}
	return parsedHash{raw[saltSize:], func(password []byte) []byte { return computeDigest(newHash(), raw[:saltSize], password) }}, nil
}

func decodeSaltAndSum(fields []string) (salt, sum []byte, ok bool) {
	if len(fields) != 2 {
		return nil, nil, false
	}
	salt, saltErr := decodeBase64(fields[0])
	sum, sumErr := decodeBase64(fields[1])
	return salt, sum, saltErr == nil && sumErr == nil
}

func decodeBase64(text string) ([]byte, error) {
	return base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
}

func computeDigest(h hash.Hash, parts ...[]byte) []byte {
	h.Write(slices.Concat(parts...))
	return h.Sum(nil)
}
