/* late_loader LIBRARY TRANSPORT: loads the library into a process that is under way, transfers,
 * and unloads it; twice. Then does what would call into unloaded code: ends a thread, and forks. */

#include <adverb/adverb.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define CALL(name) ((__typeof__(&(name)))dlsym(library, #name))
#define REQUIRE(condition) require(condition, #condition)

enum { kLarge = 1 << 20 }; /* A rendezvous on every link. */

static void* library;
static unsigned char* out;
static unsigned char* in;

static void require(int holds, const char* condition) {
  if (!holds) {
    fprintf(stderr, "failed: %s\n%s\n", condition, library ? CALL(adv_last_error)() : dlerror());
    exit(EXIT_FAILURE);
  }
}

static void finish(adv_request* request, adv_result* result) {
  REQUIRE(request == NULL || CALL(adv_request_wait)(request, -1, result) == ADV_OK);
  CALL(adv_request_destroy)(request);
}

static void transfer(adv_endpoint* from, adv_endpoint* to, size_t size) {
  adv_request* send = NULL;
  adv_request* receive = NULL;
  memset(in, 0, size);
  REQUIRE(CALL(adv_recv)(to, 1, in, size, NULL, NULL, &receive) >= 0);
  REQUIRE(CALL(adv_send)(from, 1, out, size, NULL, NULL, &send) >= 0);
  finish(send, NULL);
  finish(receive, NULL);
  REQUIRE(memcmp(in, out, size) == 0);
}

/* New pages, at `place` unless it is null. */
static unsigned char* map(void* place, size_t period) {
  unsigned char* bytes = mmap(place, kLarge, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0), -1, 0);
  REQUIRE(bytes != MAP_FAILED);
  for (size_t i = 0; i < kLarge; ++i) {
    bytes[i] = (unsigned char)(i % period);
  }
  return bytes;
}

static uint64_t registrations(adv_endpoint* endpoint) {
  size_t index = 0;
  uint64_t value = 0;
  while (strcmp(CALL(adv_counter_name)(index), "registrations") != 0) {
    ++index;
  }
  REQUIRE(CALL(adv_endpoint_counter)(endpoint, index, &value) == ADV_OK);
  return value;
}

static void* load_and_use(void* path) {
  adv_engine* engine = NULL;
  adv_listener* listener = NULL;
  adv_request* request = NULL;
  adv_result near = ADV_INIT(adv_result);
  adv_result far = ADV_INIT(adv_result);

  library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  REQUIRE(library != NULL);
  REQUIRE(CALL(adv_engine_create)(NULL, 0, &engine) == ADV_OK);
  REQUIRE(CALL(adv_listen)(engine, "127.0.0.1:0", &listener) == ADV_OK);
  const char* address = CALL(adv_listener_address)(listener);
  REQUIRE(CALL(adv_connect)(engine, address, NULL, &near, &request) >= 0);
  finish(request, &near);
  REQUIRE(CALL(adv_accept)(listener, NULL, &far, &request) >= 0);
  finish(request, &far);
  transfer(near.endpoint, far.endpoint, 100);
  transfer(far.endpoint, near.endpoint, kLarge);
  /* Buffers that are older than the library are cached, and watched. */
  transfer(far.endpoint, near.endpoint, kLarge);
  REQUIRE(registrations(far.endpoint) <= 1 && registrations(near.endpoint) <= 1);
  static size_t period = 250;
  map(out, --period);
  transfer(far.endpoint, near.endpoint, kLarge);
  map(in, 1);
  transfer(far.endpoint, near.endpoint, kLarge);
  /* The thread now has a last error to destroy when it ends. */
  REQUIRE(CALL(adv_engine_progress)(NULL) == ADV_ERR_INVALID_ARGUMENT);

  CALL(adv_endpoint_destroy)(near.endpoint);
  CALL(adv_endpoint_destroy)(far.endpoint);
  CALL(adv_listener_destroy)(listener);
  CALL(adv_engine_destroy)(engine);
  const int closed = dlclose(library);
  library = NULL;
  REQUIRE(closed == 0);
  return NULL;
}

int main(int argc, char** argv) {
  REQUIRE(argc == 3 && dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD) == NULL);
  setenv("ADVERB_TRANSPORT", argv[2], 1);
  setenv("ADVERB_REGISTRATION_CACHE", "16MiB", 1);
  setenv("ADVERB_CACHE_IGNORES_GUARDS", "on", 1);
  out = map(NULL, 251);
  in = map(NULL, 1);
  for (int round = 0; round < 2; ++round) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, load_and_use, argv[1]) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0);
  }
  const pid_t child = fork();
  if (child == 0) {
    _exit(0);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
  return EXIT_SUCCESS;
}
