/* ---- The thread pool. ----

   Each thread gets a range of a job's tasks, so that it tends to read what it wrote in the job
   before. When that is done it takes from the others' ranges, so a job never waits for a thread
   that is asleep or has no core. */

enum { MAX_THREADS = 256, STACK_BYTES = 1 << 20, SPINS_BEFORE_YIELD = 64, SPINS_BEFORE_SLEEP = 1 << 14 };

/* Its tickets only ever count up, so a late thread cannot take one of an earlier job. */
typedef struct {
  uint64_t next, end;
  /* A ticket less this is the index of a task. */
  uint64_t origin;
  struct thread_pool *pool;
  pthread_t thread;
} __attribute__((aligned(128))) range_t;

typedef struct thread_pool {
  range_t *ranges;
  int threads, started, sleepers;
  bool is_stopping;
  model_task task;
  void *context;
  size_t unfinished;
  pthread_mutex_t mutex;
  pthread_cond_t wake;
} pool_t;

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)
#define ADD_TO(place, value) __atomic_fetch_add(&(place), value, __ATOMIC_SEQ_CST)

static bool take_ticket(range_t *range, uint64_t *ticket) {
  for (*ticket = LOAD(range->next); *ticket < LOAD(range->end);)
    if (__atomic_compare_exchange_n(&range->next, ticket, *ticket + 1, true, __ATOMIC_SEQ_CST,
                                    __ATOMIC_SEQ_CST))
      return true;
  return false;
}

/* The job cannot end, and its fields cannot change, while a thread has tasks to report. */
static bool work_on_job(pool_t *pool, int own) {
  size_t done = 0;
  for (int step = 0; step < pool->threads; step++) {
    range_t *range = &pool->ranges[(own + step) % pool->threads];
    for (uint64_t ticket; take_ticket(range, &ticket); done++)
      pool->task(pool->context, ticket - range->origin);
  }
  if (done) ADD_TO(pool->unfinished, -done);
  return done;
}

static bool has_tickets(range_t *range) { return LOAD(range->next) < LOAD(range->end); }

static void wait_briefly(int spins) {
  if (spins % SPINS_BEFORE_YIELD) pause_core();
  else sched_yield();
}

static void *run_worker(void *own_range) {
  range_t *range = own_range;
  pool_t *pool = range->pool;
  set_kernel_float_mode();
  for (int spins = 1; !LOAD(pool->is_stopping); spins++) {
    if (has_tickets(range) && work_on_job(pool, (int)(range - pool->ranges))) {
      spins = 0;
    } else if (spins < SPINS_BEFORE_SLEEP) {
      wait_briefly(spins);
    } else {
      pthread_mutex_lock(&pool->mutex);
      ADD_TO(pool->sleepers, 1);
      if (!has_tickets(range) && !LOAD(pool->is_stopping))
        pthread_cond_wait(&pool->wake, &pool->mutex);
      ADD_TO(pool->sleepers, -1);
      pthread_mutex_unlock(&pool->mutex);
      spins = 0;
    }
  }
  return NULL;
}

static void wake_workers(pool_t *pool) {
  pthread_mutex_lock(&pool->mutex);
  pthread_cond_broadcast(&pool->wake);
  pthread_mutex_unlock(&pool->mutex);
}

static void run_on_pool(void *own_pool, size_t count, model_task task, void *context) {
  pool_t *pool = own_pool;
  size_t threads = (size_t)pool->threads;
  pool->task = task;
  pool->context = context;
  STORE(pool->unfinished, count);
  for (size_t at = threads; at--;) {
    range_t *range = &pool->ranges[at];
    size_t first = (count * at + threads - 1) / threads;
    size_t last = (count * (at + 1) + threads - 1) / threads;
    uint64_t ticket = LOAD(range->end);
    range->origin = ticket - first;
    STORE(range->end, ticket + (last - first));
  }
  if (LOAD(pool->sleepers)) wake_workers(pool);
  work_on_job(pool, 0);
  for (int spins = 1; LOAD(pool->unfinished); spins = spins % SPINS_BEFORE_YIELD + 1)
    wait_briefly(spins);
}

static void stop_pool(pool_t *pool) {
  if (!pool->ranges) return;
  STORE(pool->is_stopping, true);
  wake_workers(pool);
  for (int at = 1; at <= pool->started; at++) pthread_join(pool->ranges[at].thread, NULL);
  pthread_cond_destroy(&pool->wake);
  pthread_mutex_destroy(&pool->mutex);
  free(pool->ranges);
}

/* Call stop_pool even if this fails. The caller of a job is thread 0. */
static model_status start_pool(pool_t *pool, int threads, model_error *error) {
  void *ranges;
  if (posix_memalign(&ranges, sizeof(range_t), (size_t)threads * sizeof(range_t)))
    return FAIL(error, MODEL_NO_RESOURCES, "cannot allocate a thread pool");
  *pool = (pool_t){.ranges = ranges, .threads = threads};
  for (int at = 0; at < threads; at++) pool->ranges[at] = (range_t){.pool = pool};
  pthread_mutex_init(&pool->mutex, NULL);
  pthread_cond_init(&pool->wake, NULL);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  int failure = 0;
  while (!failure && pool->started + 1 < threads) {
    range_t *range = &pool->ranges[pool->started + 1];
    failure = pthread_create(&range->thread, &attributes, run_worker, range);
    pool->started += !failure;
  }
  pthread_attr_destroy(&attributes);
  if (failure) return FAIL(error, MODEL_NO_RESOURCES, "cannot start a thread: %s", strerror(failure));
  return MODEL_OK;
}
