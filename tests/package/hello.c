/* Sends one message between two engines over loopback, in strict C99. */
#include <adverb/adverb.h>
#include <stdio.h>
#include <string.h>

static int failed(adv_status status) {
  if (status < 0) {
    (void)fprintf(stderr, "hello: %s\n", adv_last_error());
  }
  return status < 0;
}

/* Waits for an operation for which posting returned `posted`. */
static int ended_badly(adv_status posted, adv_request** request, adv_result* result) {
  if (posted != ADV_PENDING) {
    return failed(posted);
  }
  const int bad = failed(adv_request_wait(*request, -1, result));
  adv_request_destroy(*request);
  return bad;
}

int main(void) {
  adv_engine* server = NULL;
  adv_engine* client = NULL;
  adv_listener* listener = NULL;
  /* Threaded, so that each progresses while this thread waits on the other. */
  if (failed(adv_engine_create(NULL, ADV_THREADED, &server)) ||
      failed(adv_engine_create(NULL, ADV_THREADED, &client)) ||
      failed(adv_listen(server, "127.0.0.1:0", &listener))) {
    return 1;
  }

  const char sent[] = "hello";
  char got[sizeof sent] = "";
  const char* address = adv_listener_address(listener);
  adv_request* request = NULL;
  adv_result connected = ADV_INIT(adv_result);
  adv_result moved = ADV_INIT(adv_result);
  if (ended_badly(adv_connect(client, address, NULL, &connected, &request), &request, &connected) ||
      failed(adv_send(connected.endpoint, 1, sent, sizeof sent, NULL, NULL, NULL)) ||
      ended_badly(adv_recv_any(server, 1, got, sizeof got, NULL, &moved, &request), &request,
                  &moved)) {
    return 1;
  }
  /* The library reports this by throwing inside, so it shows that unwinding works. */
  adv_listener* other = NULL;
  if (adv_listen(server, "127.0.0.1:no-port", &other) != ADV_ERR_INVALID_ARGUMENT ||
      strstr(adv_last_error(), "no-port") == NULL) {
    return 2;
  }

  printf("%s from Adverb %s\n", got, adv_version());
  adv_endpoint_destroy(connected.endpoint);
  adv_listener_destroy(listener);
  adv_engine_destroy(client);
  adv_engine_destroy(server);
  return 0;
}
