// Package mpi holds what analyze and the Wireshark dissector say of real MPI jobs against what those jobs printed.
package mpi
