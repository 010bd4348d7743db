#include "nic/fabric.h"

#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bitset>
#include <cerrno>

namespace nic {
namespace {

// Lower numbers are special: QPs 0 and 1, and mlx5's key 0x100, which ends a scatter list.
constexpr uint32_t kFirstHandle = 16;

struct flock byte_of(const Object& context) {
    return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = context.handle, .l_len = 1};
}

}  // namespace

void Fabric::create(const char* path) {
    const int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0);
    if (file < 0 || fchmod(file, 0666) != 0 || ftruncate(file, window_of(kMaxObjects)) != 0)
        err(1, "%s", path);
    close(file);

    State& state = map(path);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    // It is held across fork, during which a program's own handlers may call verbs.
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&state.lock, &attributes);
    state.used = kFirstHandle;
    state.settings.devx = true;
}

State& Fabric::map(const char* path) {
    const int file = open(path, O_RDWR | O_CLOEXEC);
    void* state = mmap(nullptr, sizeof(State), PROT_READ | PROT_WRITE, MAP_SHARED, file, kStateOffset);
    if (file < 0 || state == MAP_FAILED) err(1, "NIC model: %s", path);
    close(file);
    return *static_cast<State*>(state);
}

void Fabric::lock() {
    if (pthread_mutex_lock(&state.lock) == EOWNERDEAD) pthread_mutex_consistent(&state.lock);
}

void Fabric::unlock() { pthread_mutex_unlock(&state.lock); }

Object* Fabric::find(uint32_t handle, Kind kind) const {
    if (handle >= state.used) return nullptr;
    Object& object = state.objects[handle];
    return object.kind == kind && object.number == handle ? &object : nullptr;
}

Object* Fabric::find(uint32_t handle, Kind kind, pid_t pid) const {
    Object* original = find(handle, kind);
    if (original == nullptr || original->pid == pid) return original;
    for (uint32_t copy = original->next_copy; copy != 0; copy = state.objects[copy].next_copy) {
        if (state.objects[copy].pid == pid) return &state.objects[copy];
    }
    return original;
}

Object* Fabric::take_slot() {
    uint32_t handle = state.first_free;
    if (handle != 0) {
        state.first_free = state.objects[handle].next_free;
    } else if (state.used < kMaxObjects) {
        handle = state.used++;
    } else {
        return nullptr;
    }
    return &(state.objects[handle] = {.handle = handle, .number = handle});
}

Object* Fabric::add(Kind kind) {
    Object* object = take_slot();
    if (object == nullptr) return nullptr;
    object->kind = kind;
    ++state.created[static_cast<size_t>(kind)];
    return object;
}

Object* Fabric::add_copy(Object& original) {
    Object* copy = take_slot();
    if (copy == nullptr) return nullptr;
    const uint32_t handle = copy->handle;
    *copy = original;
    copy->handle = original.next_copy = handle;
    copy->pinned_pages = 0;
    copy->counts = {};
    return copy;
}

void Fabric::retire(const Object& object) {
    if (object.counts == Counts{}) return;
    state.retired_total += object.counts;
    if (object.kind != Kind::qp || state.retired_count == kMaxRetired) return;
    state.retired[state.retired_count++] = {object.number,       object.pid,  object.device,
                                            object.qp.transport, object.devx, object.counts};
}

void Fabric::remove(Object& object) {
    ++state.destroyed[static_cast<size_t>(object.kind)];
    if (Object* context = find(object.context, Kind::context)) context->pinned_pages -= object.pinned_pages;
    for (uint32_t handle = object.handle; handle != 0; handle = state.objects[handle].next_copy) {
        Object& removed = state.objects[handle];
        retire(removed);
        removed.kind = Kind::free;
        removed.next_free = state.first_free;
        state.first_free = handle;
    }
}

void Fabric::hold_open(const Object& context) const {
    struct flock byte = byte_of(context);
    if (fcntl(file, F_OFD_SETLK, &byte) != 0) err(1, "NIC model: locking a context");
}

bool Fabric::is_open(const Object& context) const {
    struct flock byte = byte_of(context);
    return fcntl(file, F_OFD_GETLK, &byte) != 0 || byte.l_type != F_UNLCK;
}

void Fabric::reap() {
    std::bitset<kMaxObjects> closed;
    for (const Object& object : objects())
        closed[object.handle] = object.kind == Kind::context && !is_open(object);
    for (Object& object : objects()) {
        if (object.kind != Kind::free && object.number == object.handle && closed[object.context])
            remove(object);
    }
}

}  // namespace nic
