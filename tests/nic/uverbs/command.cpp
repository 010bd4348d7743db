#include "nic/uverbs/command.h"

#include <unistd.h>

#include "nic/pending.h"
#include "nic/uverbs/memlock.h"

namespace nic {

ib_uverbs_attr* Command::find(uint16_t id) const {
    for (ib_uverbs_attr& attribute : std::span(&header_.attrs[0], header_.num_attrs)) {
        if (attribute.attr_id == id) return &attribute;
    }
    return nullptr;
}

std::span<const std::byte> Command::input(uint16_t id) const {
    const ib_uverbs_attr* attribute = find(id);
    if (attribute == nullptr) return {};
    const bool is_inline = attribute->len <= sizeof attribute->data;
    return {is_inline ? reinterpret_cast<const std::byte*>(&attribute->data)
                      : reinterpret_cast<const std::byte*>(attribute->data),
            attribute->len};
}

std::span<std::byte> Command::output(uint16_t id) {
    ib_uverbs_attr* attribute = find(id);
    if (attribute == nullptr) return {};
    attribute->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
    const std::span bytes(reinterpret_cast<std::byte*>(attribute->data), attribute->len);
    std::ranges::fill(bytes, std::byte{});
    return bytes;
}

void Command::put_handle(uint16_t id, uint32_t handle) {
    if (ib_uverbs_attr* attribute = find(id)) attribute->data = handle;
}

Object& Command::object(uint32_t handle, Kind kind) const {
    Object* found = fabric.find(handle, kind);
    refuse_unless(found != nullptr && found->context == context.handle, EINVAL);
    return *found;
}

Object& Command::create(Kind kind, uint32_t pd, uint64_t pinned_pages) {
    if (pd != 0) object(pd, Kind::pd);
    check_memlock(fabric, context, pinned_pages);
    Object* made = fabric.add(kind);
    refuse_unless(made != nullptr, ENOMEM);
    made->context = context.handle;
    made->device = context.device;
    made->pid = made->memory.pid = getpid();
    made->channel = -1;
    made->pinned_pages = pinned_pages;
    context.pinned_pages += pinned_pages;
    use(made->pd = pd);
    return *made;
}

Object& Command::create_at(uint16_t id, Kind kind, uint32_t pd, uint64_t pinned_pages) {
    Object& made = create(kind, pd, pinned_pages);
    put_handle(id, made.handle);
    return made;
}

void Command::destroy(Object& object) {
    refuse_unless(object.users == 0, EBUSY);
    object.counts += pending(fabric, object);
    use(object.pd, -1);
    if (!object.devx) {
        for (const uint32_t used : {object.qp.send_cq, object.qp.recv_cq, object.qp.srq}) use(used, -1);
    }
    fabric.remove(object);
}

void Command::use(uint32_t handle, int change) {
    if (handle != 0) fabric.state.objects.at(handle).users += change;
}

}  // namespace nic
