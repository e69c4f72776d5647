/* Plain C99: the client sends numbers, and the server answers with their sum.
 *
 *   sum serve :7471
 *   sum ask HOST:7471
 *
 * Both are one user's. Two hosts need the same secret: see docs/security.md.
 */

#include <adverb/adverb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kNumbersTag = 1, kSumTag = 2, kCount = 1000, kForever = -1 };

static adv_status check(adv_status status) {
  if (status < 0) {
    fprintf(stderr, "%s\n", adv_last_error());
    exit(EXIT_FAILURE);
  }
  return status;
}

/* Posting either ends an operation, or returns ADV_PENDING and a request to wait for. */
static void finish(adv_status posted, adv_result* result, adv_request** request) {
  if (check(posted) == ADV_PENDING) {
    check(adv_request_wait(*request, kForever, result));
    adv_request_destroy(*request);
  }
}

static void serve(adv_engine* engine, const char* address) {
  adv_listener* listener = NULL;
  adv_request* request = NULL;
  adv_result result = ADV_INIT(adv_result);
  double numbers[kCount];
  double sum = 0;

  check(adv_listen(engine, address, &listener));
  printf("listening on port %d\n", adv_listener_port(listener));
  fflush(stdout);
  finish(adv_accept(listener, NULL, &result, &request), &result, &request);
  adv_endpoint* client = result.endpoint;

  finish(adv_recv(client, kNumbersTag, numbers, sizeof numbers, NULL, &result, &request), &result,
         &request);
  for (size_t i = 0; i < result.size / sizeof *numbers; ++i) {
    sum += numbers[i];
  }
  finish(adv_send(client, kSumTag, &sum, sizeof sum, NULL, NULL, &request), NULL, &request);
  finish(adv_close(client, NULL, NULL, &request), NULL, &request);

  adv_endpoint_destroy(client);
  adv_listener_destroy(listener);
}

static void ask(adv_engine* engine, const char* address) {
  adv_request* request = NULL;
  adv_result result = ADV_INIT(adv_result);
  adv_path path = ADV_INIT(adv_path);
  double numbers[kCount];
  double sum = 0;

  finish(adv_connect(engine, address, NULL, &result, &request), &result, &request);
  adv_endpoint* server = result.endpoint;

  for (int i = 0; i < kCount; ++i) {
    numbers[i] = i + 1;
  }
  finish(adv_send(server, kNumbersTag, numbers, sizeof numbers, NULL, NULL, &request), NULL,
         &request);
  finish(adv_recv(server, kSumTag, &sum, sizeof sum, NULL, NULL, &request), NULL, &request);
  check(adv_endpoint_path(server, &path));
  printf("the sum of 1 to %d is %.0f, over %s\n", kCount, sum, path.description);

  adv_endpoint_destroy(server);
}

int main(int argc, char** argv) {
  adv_engine* engine = NULL;
  if (argc != 3 || (strcmp(argv[1], "serve") != 0 && strcmp(argv[1], "ask") != 0)) {
    fprintf(stderr, "usage: sum serve|ask ADDRESS\n");
    return 2;
  }
  check(adv_engine_create(NULL, 0, &engine));
  (strcmp(argv[1], "serve") == 0 ? serve : ask)(engine, argv[2]);
  adv_engine_destroy(engine);
  return EXIT_SUCCESS;
}
