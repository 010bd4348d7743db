#include "loader/preload/objects.h"

#include "loader/preload/contexts.h"
#include "loader/preload/flights.h"
#include "loader/preload/segment.h"

namespace verbstat::preload {

struct Destination {
    uint64_t key;
    uint64_t handles;
    vs_cell* destroyed;
};

namespace {

constinit Table<Object> objects;
constinit Table<Destination> destinations;

uint64_t key(const void* address) { return reinterpret_cast<uint64_t>(address); }

vs_cell* life_cell(vs_object type, vs_life life, uint64_t whose) {
    return cell(vs_what(vs_kind_object, type, life) | whose);
}

void leave(Destination& destination) {
    if (--destination.handles != 0) return;
    add(destination.destroyed, 1, 0);
    destinations.erase(destination.key);
    release(&destination);
}

vs_qp_facts* record_qp(const ibv_qp& qp, const Context& context) {
    vs_qp_record record{};
    record.facts.number = vs_qp(qp.qp_num);
    record.facts.row = context.row;
    record.facts.type = qp.qp_type;
    record.facts.state = qp.state;
    record.facts.open = 1;
    vs_qp_record* kept = segment::has_room_for_detail() ? segment::append(record) : nullptr;
    if (kept != nullptr) return &kept->facts;
    add(cell(vs_what(vs_kind_blind, vs_blind_unrecorded_qp, 0) | context.row), 1, 0);
    return nullptr;
}

void finish(Object& object, vs_cell* end) {
    add(end, 1, object.bytes);
    if (object.destination != nullptr) leave(*object.destination);
    if (object.facts != nullptr) object.facts->open = 0;
    if (find_object(object.address) == &object) objects.erase(key(object.address));
    release(object.originals);
    release(&object);
}

}  // namespace

Object* find_object(const void* address) { return objects.find(key(address)); }

Object* track(void* address, vs_object type, Context& context, uint64_t bytes, uint32_t caller) {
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
    if (type == vs_object_qp) object->facts = record_qp(*static_cast<ibv_qp*>(address), context);
    const uint64_t whose = vs_whose(context.row, caller);
    add(life_cell(type, vs_life_created, whose), 1, bytes);
    object->destroyed = life_cell(type, vs_life_destroyed, whose);
    object->reaped = life_cell(type, vs_life_reaped, whose);
    if (type == vs_object_mr) object->resized = life_cell(type, vs_life_resized, whose);
    return object;
}

Object* adopt(void* address, vs_object type, Context& context) {
    // Nothing says whether a vendor's CQ is an extended one, so its functions cannot be wrapped.
    if (type == vs_object_cq && find_object(address) == nullptr)
        add(cell(vs_what(vs_kind_blind, vs_blind_vendor_cq, 0) | context.row), 1, 0);
    return track(address, type, context);
}

void set_destination(Object& handle, const vs_address& address) {
    // A forked child's destinations are its own, and its segment tells them from its parent's.
    vs_cell* created = cell(vs_what(vs_kind_destination, 0, vs_life_created) | handle.context->row);
    const uint64_t key =
        vs_destination(&address, vs_mix(handle.context->row, reinterpret_cast<uint64_t>(&segment::header())));
    Destination* destination = destinations.find(key);
    if (destination == nullptr) {
        destination = allocate<Destination>();
        if (destination == nullptr || !destinations.insert(key, destination)) {
            release(destination);
            return segment::lose(vs_loss_objects_full);
        }
        add(created, 1, 0);
        *destination = {key, 0,
                        cell(vs_what(vs_kind_destination, 0, vs_life_destroyed) | handle.context->row)};
    }
    ++destination->handles;
    handle.destination = destination;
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
    if (type != vs_object_qp) return;
    const auto& qp = *static_cast<ibv_qp*>(object.address);
    if (Object* cq = find_object(qp.send_cq)) abandon_flight(*cq, vs_qp(qp.qp_num));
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
