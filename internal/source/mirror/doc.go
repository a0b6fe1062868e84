// Package mirror looks after a port that receives a switch's copies: it holds
// it promiscuous, and watches for frames that never reach the capture.
package mirror
