/* Joins its job twice and sums the ranks each time: join [fork | threads | again]
 *
 * fork:    between the joins, a child exits, and another tries to join.
 * threads: two threads join at once.
 * again:   a failed join is followed by the second, and the status is 0. */

#include <adverb/adverb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static adv_status sum_ranks(adv_group* group) {
  adv_group_info info = ADV_INIT(adv_group_info);
  adv_status status = adv_group_describe(group, &info);
  uint32_t sum = info.rank + 1;
  adv_collective allreduce = ADV_INIT(adv_collective);
  allreduce.operation = ADV_ALLREDUCE;
  allreduce.type = ADV_UINT32;
  allreduce.input = allreduce.output = &sum;
  allreduce.count = 1;
  adv_request* request = NULL;
  if (status == ADV_OK) {
    status = adv_group_run(group, &allreduce, NULL, NULL, &request);
  }
  if (status == ADV_PENDING) {
    status = adv_request_wait(request, -1, NULL);
    adv_request_destroy(request);
  }
  if (status == ADV_OK) {
    printf("rank %u of %u by %s: sum %u\n", info.rank, info.size, info.launcher, sum);
  }
  return status;
}

/* Returns NULL if all went well. */
static void* join(void* failure) {
  adv_engine* engine = NULL;
  adv_group* group = NULL;
  adv_status status = adv_engine_create(NULL, 0, &engine);
  if (status == ADV_OK) {
    status = adv_group_join(engine, NULL, &group);
  }
  if (status == ADV_OK) {
    status = sum_ranks(group);
  }
  if (status != ADV_OK) {
    printf("%s: %s\n", adv_status_name(status), adv_last_error());
  }
  fflush(stdout);
  adv_group_destroy(group);
  adv_engine_destroy(engine);
  return status == ADV_OK ? NULL : failure;
}

int main(int argc, char** argv) {
  const char* const mode = argc > 1 ? argv[1] : "";
  if (strcmp(mode, "threads") == 0) {
    pthread_t thread = 0;
    void* other = argv;
    if (pthread_create(&thread, NULL, join, argv) != 0) {
      return 1;
    }
    const void* const own = join(argv);
    pthread_join(thread, &other);
    return own != NULL || other != NULL;
  }
  const int goes_on = strcmp(mode, "again") == 0;
  if (join(argv) != NULL && !goes_on) {
    return 1;
  }
  for (int child = 0; child < 2 && strcmp(mode, "fork") == 0; ++child) {
    if (fork() == 0) {
      return child == 1 && join(argv) == NULL;
    }
    wait(NULL);
  }
  return join(argv) != NULL && !goes_on;
}
