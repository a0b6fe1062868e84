// An MPI job that prints each message that it sends: the communicator, both ranks, the tag, the size and the kind of send.
// Every rank sends only to the next, so that no answer shows a receiver's rank.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONGEST = 1 << 20, BURST = 20 };

static char out[LONGEST], in[LONGEST];

static void pass(MPI_Comm ring, int tag, int count, MPI_Datatype type, int synchronous, int times)
{
	int rank, ranks, size;
	MPI_Comm_rank(ring, &rank);
	MPI_Comm_size(ring, &ranks);
	MPI_Type_size(type, &size);
	MPI_Request requests[BURST];
	for (int i = 0; i < times; i++) {
		(synchronous ? MPI_Issend : MPI_Isend)(out, count, type, (rank + 1) % ranks, tag + i, ring, &requests[i]);
		// In Open MPI, a communicator's Fortran handle is its context id.
		printf("sent %d %d %d %d %d %s\n", MPI_Comm_c2f(ring), rank, (rank + 1) % ranks, tag + i, count * size,
		       synchronous ? "synchronous" : "standard");
		fflush(stdout);
	}
	for (int i = 0; i < times; i++)
		MPI_Recv(in, count, type, (rank + ranks - 1) % ranks, tag + i, ring, MPI_STATUS_IGNORE);
	MPI_Waitall(times, requests, MPI_STATUSES_IGNORE);
}

// The first argument is the size of the longest message. With a second, MPI 4's sessions give the communicator.
int main(int argc, char **argv)
{
	int longest = atoi(argv[1]), rank;
	MPI_Comm world = MPI_COMM_WORLD, reversed;
	MPI_Init(&argc, &argv);
#if OMPI_MAJOR_VERSION >= 5
	MPI_Session session = MPI_SESSION_NULL;
	if (argc > 2) {
		MPI_Group group;
		MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
		MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
		MPI_Comm_create_from_group(group, "job", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &world);
	}
#endif
	const int sizes[] = {0, 1, 1000, 20000, 70000, longest};
	for (int i = 0; i < 6; i++)
		pass(world, 100 + i, sizes[i], MPI_BYTE, 0, 1);
	pass(world, 200, 8, MPI_BYTE, 1, 1);
	pass(world, 300, 10, MPI_INT, 0, BURST);

	MPI_Datatype strided;
	MPI_Type_vector(1000, 80, 100, MPI_BYTE, &strided);
	MPI_Type_commit(&strided);
	pass(world, 400, 1, strided, 0, 1);

	MPI_Comm_rank(world, &rank);
	MPI_Comm_split(world, 0, -rank, &reversed);
	pass(reversed, 500, 4, MPI_BYTE, 0, 2);
#if OMPI_MAJOR_VERSION >= 5
	if (session != MPI_SESSION_NULL)
		MPI_Session_finalize(&session);
#endif
	MPI_Finalize();
}
