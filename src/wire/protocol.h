/* The frames that cross a boundary. docs/internals/protocol.md gives the fields of each, and their order. */
#pragma once

#include "base/scope.h"

#define PROTOCOL_VERSION 1

/* The descriptor on which a helper process talks to the supervisor, and the one that tells it of its death. */
#define HELPER_CHANNEL_FD 3
#define HELPER_LIFELINE_FD 4

/* The descriptors of a runner: its channel and, where it is a process, its line to the init. */
#define RUNNER_CHANNEL_FD 6
#define RUNNER_INIT_FD 7

/* What a runner says on that line, a byte each. */
enum runner_word {
    RUNNER_READY = 'R',
    RUNNER_ENTERING_TASK = 'E',
    RUNNER_FINISHED = 'F',
};

/* The stated limits, which the supervisor checks and the helpers rely on. */
#define MAX_SOURCE_SIZE (10 * MEGABYTE)
#define MAX_VALUE_SIZE (16 * MEGABYTE)
#define MAX_FILES_SIZE (256 * MEGABYTE)
#define MAX_WORKING_FILES_SIZE (16 * MEGABYTE) /* that come back from outside output/ */
#define MAX_FILES_COUNT 100000
#define MAX_NESTING 256
#define MAX_NAME_LENGTH 255
#define MAX_PATH_LENGTH 4096

/* Where packages that are added to a live process are shown, each set with a number after this. */
#define LATE_PACKAGES "/dev/shm/.packages-"

/* How long a live sandbox has to answer once it is interrupted, in nanoseconds. */
#define INTERRUPT_GRACE UINT64_C(1000000000)

/* The free heap that an interpreter leaves in its snapshot, so that a small run need not grow its memory. */
#define GUEST_SPARE_HEAP (768 * KILOBYTE)

/* The largest payload that each side takes. */
#define MAX_FRAME_FROM_RUNNER (MAX_VALUE_SIZE + 4 * KILOBYTE)
#define MAX_FRAME_FROM_HELPER (MAX_FILES_SIZE + 8 * KILOBYTE)
#define MAX_FRAME_FROM_SUPERVISOR (2 * GIGABYTE)

enum frame_type {
    FRAME_NONE = 0,

    /* Between the supervisor and the runner inside the sandbox, carried in FRAME_CHANNEL. */
    FRAME_RUN = 1,
    FRAME_RETURNED = 2,
    FRAME_RAISED = 3,
    FRAME_ENTERING = 4,
    FRAME_DISPLAY = 5,
    FRAME_CALL = 6,
    FRAME_REPLY = 7,
    FRAME_SEALED = 8,
    FRAME_TASKS = 9,
    FRAME_DELEGATED = 10,
    FRAME_RECORD = 11,
    FRAME_RERUN = 12,
    FRAME_GAP = 13,

    /* From any helper process, once. */
    FRAME_READY = 32,
    FRAME_UNAVAILABLE = 33,

    /* Between the supervisor and the init of a sandbox. */
    FRAME_START = 40,
    FRAME_STARTED = 41,
    FRAME_STDOUT = 42,
    FRAME_STDERR = 43,
    FRAME_CHANNEL = 44,
    FRAME_FILE = 45,
    FRAME_ENDED = 46,
    FRAME_STATE = 47,
    FRAME_MOUNT_CALL = 48,
    FRAME_MOUNT_REPLY = 49,
    FRAME_ENTERED = 50,
    FRAME_USAGE = 51,
    FRAME_INTERRUPT = 52,
    FRAME_CONTROL = 53,
    FRAME_CONTROL_DONE = 54,
    FRAME_ABANDON = 55,
    FRAME_TIME_UP = 56,
    FRAME_TAPE = 57,
    FRAME_FILE_OMITTED = 58,
    FRAME_CPU_SPENT = 59,
    FRAME_REFUSED = 60,
    FRAME_HOT = 61,

    /* Between the supervisor and the TypeScript compiler. */
    FRAME_COMPILE = 64,
    FRAME_COMPILED = 65,
    FRAME_REJECTED = 66,

    /* Between the supervisor and a scanner of source. */
    FRAME_SCAN = 220,
    FRAME_SCAN_FILE = 221,
    FRAME_SCAN_MOUNTED = 222,
    FRAME_SCAN_FOUND = 223,
    FRAME_SCAN_MISSING = 224,
    FRAME_SCANNED = 225,
    FRAME_SCAN_REFUSED = 226,

    /* Between the supervisor and the helper that checks a passkey. */
    FRAME_PASSKEY_READ = 230,
    FRAME_PASSKEY_VERIFY = 231,
    FRAME_PASSKEY_YES = 232,
    FRAME_PASSKEY_NO = 233,

    /* Between the supervisor and the process that runs a query. */
    FRAME_QUERY = 72,
    FRAME_ROWS = 73,
    FRAME_QUERY_FAILED = 74,
    FRAME_QUERY_DENIED = 75,

    /* Between the supervisor, a zygote and its template. These carry descriptors. */
    FRAME_BLUEPRINT = 80,
    FRAME_ORDER = 81,
    FRAME_TREES = 82,
    FRAME_FORK = 83,

    /* From a zygote before its READY: the paths that its template was loaded from, each ended by a NUL. */
    FRAME_SOURCES = 239,

    /* Between a command and the resident: see confine/resident.h and engine/process/loans.h. */
    FRAME_CHALLENGE = 240,
    FRAME_PROOF = 241,
    FRAME_BORROW = 242,
    FRAME_LENT = 243,
    FRAME_BORROWED = 244,

    /* Opens an operation's stream to an init. What follows is on that stream. */
    FRAME_STREAM = 112,

    /* On a STREAM_PROCESS, from 120. The last is from an init to its spawner. */
    FRAME_SPAWN = 120,
    FRAME_SPAWNED = 121,
    FRAME_NOT_SPAWNED = 122,
    FRAME_INPUT = 123,
    FRAME_INPUT_END = 124,
    FRAME_INPUT_TAKEN = 125,
    FRAME_SIGNAL = 126,
    FRAME_RESIZE = 127,
    FRAME_DISCARD = 128,

    /* On a STREAM_FILE, from 140. */
    FRAME_FILE_REQUEST = 140,
    FRAME_FILE_ANSWER = 141,
    FRAME_FILE_EVENT = 142,

    /* On a STREAM_PORT, from 160. */
    FRAME_PORT_QUESTION = 160,
    FRAME_PORT_ANSWER = 161,

    /* Between the supervisor and the egress helper: see wire/egress.h. */
    FRAME_EGRESS_OPEN = 170,
    FRAME_EGRESS_GRANT = 171,
    FRAME_EGRESS_TRUST = 172,
    FRAME_EGRESS_ATTACH = 173,
    FRAME_EGRESS_FETCH = 174,
    FRAME_EGRESS_COLLECT = 175,
    FRAME_EGRESS_QUESTION = 176,
    FRAME_FETCH_HEAD = 177,
    FRAME_FETCH_DATA = 178,
    FRAME_FETCH_END = 179,
    FRAME_FETCH_FAILED = 180,

    /* From an init to that helper, as the first bytes of a guest's connection. */
    FRAME_DESTINATION = 181,

    /* Between the supervisor and the init of a virtual machine. */
    FRAME_WAKE = 96,
    FRAME_PREPARE = 97,
    FRAME_REHEARSE = 98,
    FRAME_COPY = 99,
    FRAME_ASSIGN = 100,
    FRAME_COLLECT = 101,
    FRAME_SEAL = 102,
    FRAME_GONE = 103,
    FRAME_PART = 109,
    FRAME_REJOIN = 110,

    /* Between the supervisor and the gateway: see wire/gateway.h. The first two carry descriptors. */
    FRAME_GATEWAY_CLIENT = 200,
    FRAME_GATEWAY_GUEST = 201,
    FRAME_GATEWAY_GO_ON = 202,
    FRAME_GATEWAY_SPLIT = 203,
    FRAME_GATEWAY_BEGUN = 204,
    FRAME_GATEWAY_HEAD = 205,
    FRAME_GATEWAY_BODY = 206,
    FRAME_GATEWAY_PART = 207,
    FRAME_GATEWAY_END = 208,
    FRAME_GATEWAY_FAULT = 209,
    FRAME_GATEWAY_RESET = 210,
    FRAME_GATEWAY_INFLATE = 211,

    /* On a live machine's second port, which carries its streams. */
    FRAME_MUX_OPEN = 104,
    FRAME_MUX_DATA = 105,
    FRAME_MUX_CREDIT = 106,
    FRAME_MUX_END = 107,
    FRAME_MUX_CLOSE = 108,
};

/* The layers that hold a guest, as a set of bits. */
enum isolation {
    ISOLATION_WASM = 1 << 0,
    ISOLATION_NAMESPACES = 1 << 1,
    ISOLATION_SECCOMP = 1 << 2,
    ISOLATION_LANDLOCK = 1 << 3,
    ISOLATION_CGROUP = 1 << 4,
    ISOLATION_VM = 1 << 5,
    ISOLATION_KVM = 1 << 6,
    ISOLATION_EMULATION = 1 << 7,
    ISOLATION_WORKER = 1 << 8, /* a browser's */
};

/* Why a sandbox ended, as its init saw it. Recordings hold these numbers. */
enum ending {
    ENDING_NONE,
    ENDING_FINISHED, /* the program came to its end */
    ENDING_EXITED,   /* it asked to exit, with a status */
    ENDING_TRAPPED,
    ENDING_TIMEOUT,
    ENDING_CPU,
    ENDING_FUEL,
    ENDING_MEMORY,
    ENDING_FILES,       /* it left too much in output/ */
    ENDING_REJECTED,    /* the module does not compile or link */
    ENDING_NO_ENTRY,    /* it lacks the entry, or the arguments do not fit that */
    ENDING_FAULT,       /* the init failed */
    ENDING_DISK,        /* it wrote too much where the kernel could not refuse that */
    ENDING_PROCESSES,   /* the same, for its threads */
    ENDING_BROKE_RULE,  /* the detail says which */
    ENDING_INTERRUPTED, /* by the supervisor */
    ENDING_OFF_TAPE,    /* a replay asked for what its tape does not have, or left some unplayed */
    ENDING_TOTAL_CPU,   /* a live sandbox has used all that it may outside its calls */
    ENDING_LOST,        /* its interpreter had ended before the call; the detail says how */
    ENDING_COUNT,
};
