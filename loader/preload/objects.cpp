#include "loader/preload/objects.h"

#include "loader/preload/contexts.h"
#include "loader/preload/segment.h"
#include "loader/preload/thread.h"

namespace verbstat::preload {
namespace {

constinit Table<Object> objects;

uint64_t key(const void* address) { return reinterpret_cast<uint64_t>(address); }

vs_cell* life_cell(vs_object type, vs_life life, const Context& context) {
    return cell(vs_what(vs_kind_object, type, life) | context.row);
}

void finish(Object& object, vs_cell* end) {
    add(end, 1, object.bytes);
    if (find_object(object.address) == &object) objects.erase(key(object.address));
    release(object.originals);
    release(&object);
}

}  // namespace

Object* find_object(const void* address) { return objects.find(key(address)); }

Object* track(void* address, vs_object type, Context& context, uint64_t bytes) {
    if (Object* known = find_object(address)) {
        if (!known->dying) return known;
        objects.erase(key(address));
    }
    auto* object = allocate<Object>();
    if (object == nullptr || !objects.insert(key(address), object)) {
        release(object);
        segment::lose(vs_loss_objects_full);
        return nullptr;
    }
    object->address = address;
    object->context = &context;
    object->type = type;
    object->bytes = bytes;
    add(life_cell(type, vs_life_created, context), 1, bytes);
    object->destroyed = life_cell(type, vs_life_destroyed, context);
    object->reaped = life_cell(type, vs_life_reaped, context);
    if (type == vs_object_mr) object->resized = life_cell(type, vs_life_resized, context);
    return object;
}

Object* adopt(void* address, vs_object type, Context& context) {
    // Nothing says whether a vendor's CQ is an extended one, so its functions cannot be wrapped.
    if (type == vs_object_cq && find_object(address) == nullptr)
        add(cell(vs_what(vs_kind_blind, vs_blind_vendor_cq, 0) | context.row), 1, 0);
    return track(address, type, context);
}

bool has_originals(Object& object) {
    if (object.originals == nullptr) object.originals = allocate<Object::Originals>();
    if (object.originals == nullptr) segment::lose(vs_loss_objects_full);
    return object.originals != nullptr;
}

void resize(Object& object, uint64_t bytes) {
    if (object.resized == nullptr) return;
    add(object.resized, 1, bytes - object.bytes);
    object.bytes = bytes;
}

void begin_destroy(Object& object) {
    object.dying = true;
    const vs_object type = object.type;
    if (type == vs_object_qp || type == vs_object_cq || type == vs_object_srq || type == vs_object_wq)
        forget_queues(object.address);
}

void end_destroy(Object& object, bool destroyed) {
    object.dying = false;
    if (destroyed) finish(object, object.destroyed);
}

void reap_objects(const Context& context) {
    objects.for_each([&](Object* object) {
        if (object->context != &context || object->dying) return;
        begin_destroy(*object);
        finish(*object, object->reaped);
    });
}

}  // namespace verbstat::preload
