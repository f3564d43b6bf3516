// Package deploy holds WrenMQ's packaging: the release script, the Debian package, the container
// image, and a dashboard with alert rules. Its Go files are their tests.
//
// The tests with the build tag interop run the artifacts that deploy/release writes to dist. They
// need Linux on amd64 and root, and .ci/release runs them.
package deploy
