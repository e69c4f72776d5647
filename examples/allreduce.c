/* Every process of a job adds its rank to a sum. Start it with srun, mpirun or torchrun:
 *
 *   mpirun -n 4 ./allreduce
 */
#include <adverb/adverb.h>
#include <stdio.h>

static adv_status add_ranks(adv_group* world) {
  adv_group_info info = ADV_INIT(adv_group_info);
  adv_status status = adv_group_describe(world, &info);
  if (status != ADV_OK) {
    return status;
  }

  double sum = info.rank;
  adv_collective allreduce = ADV_INIT(adv_collective);
  allreduce.operation = ADV_ALLREDUCE;
  allreduce.type = ADV_FLOAT64;
  allreduce.reduction = ADV_SUM;
  allreduce.input = allreduce.output = &sum;
  allreduce.count = 1;

  adv_request* request = NULL;
  status = adv_group_run(world, &allreduce, NULL, NULL, &request);
  if (status == ADV_PENDING) {
    status = adv_request_wait(request, -1, NULL);
    adv_request_destroy(request);
  }
  if (status == ADV_OK) {
    printf("rank %u of %u: the sum is %g\n", (unsigned)info.rank, (unsigned)info.size, sum);
  }
  return status;
}

int main(void) {
  adv_engine* engine = NULL;
  adv_group* world = NULL;
  const int failed = adv_engine_create(NULL, 0, &engine) != ADV_OK ||
                     adv_group_join(engine, NULL, &world) != ADV_OK || add_ranks(world) != ADV_OK;
  if (failed) {
    fprintf(stderr, "allreduce: %s\n", adv_last_error());
  }
  adv_group_destroy(world);
  adv_engine_destroy(engine);
  return failed;
}
