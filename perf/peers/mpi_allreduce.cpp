// MPI's part in allreduce.hpp. By default MPI ends the job on any error.

#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include "allreduce.hpp"

namespace {

struct Ranks {
  Ranks() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
  }

  static void sum(const float* input, float* output, std::size_t count) {
    MPI_Allreduce(input == output ? MPI_IN_PLACE : input, output, static_cast<int>(count),
                  MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }
  static void finish() { MPI_Finalize(); }

  int rank = 0;
  int size = 0;
};

}  // namespace

int main(int argc, char** argv) { return adverb::bench::allreduce_main<Ranks>(argc, argv); }
