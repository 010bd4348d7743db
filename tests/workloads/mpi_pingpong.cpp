// Two MPI ranks pass a 64-byte message back and forth 1000 times.

#include <mpi.h>

#include <array>

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    std::array<char, 64> message{};
    for (int turn = 0; turn < 2000; ++turn) {
        if (turn % 2 == rank) {
            MPI_Send(message.data(), message.size(), MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(message.data(), message.size(), MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        }
    }
    MPI_Finalize();
}
