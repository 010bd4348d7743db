#include "loader/preload/exports.h"

#include <cerrno>

#include "loader/preload/control.h"
#include "loader/preload/effects.h"
#include "loader/preload/symbols.h"

// The C++ names have a prefix, since verbs.h declares the real ones with their real types.
#define DECLARE(name) extern "C" [[gnu::visibility("default")]] Word wrapped_##name(VS_PARAMETERS) asm(#name);
#define DECLARE_VERSIONED(name, version, ...) \
    DECLARE(name) asm(".symver " #name ", " #name "@@@IBVERBS_" version);
#define INDEX(name, ...) k_##name,
#define ENTRY(name, ...) {#name, reinterpret_cast<void*>(&wrapped_##name), nullptr},
#define DEFINE(name, version, verb)                                 \
    Word wrapped_##name(VS_PARAMETERS) {                            \
        static constexpr Verb kVerb = verb;                         \
        return call_export(exports[k_##name], kVerb, VS_ARGUMENTS); \
    }

namespace verbstat::preload {

VS_EXPORTED_VERBS(DECLARE_VERSIONED)
DECLARE_VERSIONED(ibv_qp_to_qp_ex, "1.6", )
// Private versions change between releases, and a definition without a version stands in for any.
DECLARE(verbs_open_device)
DECLARE(efadv_query_qp_wqs)
// Its first version behaves differently, and must not end up here.
DECLARE(mlx5dv_init_obj) asm(".symver mlx5dv_init_obj, mlx5dv_init_obj@@@MLX5_1.2");

#define OTHERS(X) X(ibv_qp_to_qp_ex, ) X(verbs_open_device, ) X(efadv_query_qp_wqs, ) X(mlx5dv_init_obj, )

namespace {

enum Index { VS_EXPORTED_VERBS(INDEX) OTHERS(INDEX) };
Export exports[] = {VS_EXPORTED_VERBS(ENTRY) OTHERS(ENTRY)};

Word call_export(Export& symbol, const Verb& verb, const Arguments& arguments) {
    if (void* original = symbol.original()) return call_control(verb, original, arguments);
    // A weak reference found this library although libibverbs lacks the verb.
    errno = EOPNOTSUPP;
    return verb.returns == vs_returns_pointer ? 0 : verb.returns == vs_returns_status ? EOPNOTSUPP : -1;
}

}  // namespace

VS_EXPORTED_VERBS(DEFINE)
DEFINE(verbs_open_device, "", kVerbsOpenDevice)

// No program can reach the ibv_wr_* functions of a QP without asking this first.
Word wrapped_ibv_qp_to_qp_ex(VS_PARAMETERS) {
    auto* original = reinterpret_cast<Function>(exports[k_ibv_qp_to_qp_ex].original());
    const Word qp = original != nullptr ? original(a, b, c, d, e, f) : 0;
    if (qp != 0) found_extended_qp(reinterpret_cast<ibv_qp_ex*>(qp));
    return qp;
}

// These two give a program the addresses of the hardware's queues, which it then drives without any verb.
Word wrapped_efadv_query_qp_wqs(VS_PARAMETERS) {
    auto* original = reinterpret_cast<Function>(exports[k_efadv_query_qp_wqs].original());
    const Word result = original != nullptr ? original(a, b, c, d, e, f) : EOPNOTSUPP;
    if (static_cast<int>(result) == 0) found_direct_queue(a, vs_blind_efa_direct);
    return result;
}

Word wrapped_mlx5dv_init_obj(VS_PARAMETERS) {
    constexpr Word kQp = 1;
    constexpr Word kCq = 2;
    auto* original = reinterpret_cast<Function>(exports[k_mlx5dv_init_obj].original());
    const Word result = original != nullptr ? original(a, b, c, d, e, f) : EOPNOTSUPP;
    // The argument begins with a QP and the place for its answer, and then the same for a CQ.
    if (static_cast<int>(result) == 0 && (b & (kQp | kCq)) != 0)
        found_direct_queue(reinterpret_cast<const Word*>(a)[(b & kQp) != 0 ? 0 : 2], vs_blind_mlx5_direct);
    return result;
}

void* Export::original() {
    void* found = __atomic_load_n(&cached_original, __ATOMIC_RELAXED);
    if (found == nullptr) __atomic_store_n(&cached_original, found = next_pinned(name), __ATOMIC_RELAXED);
    return found;
}

Export* find_export(const char* name) {
    for (Export& symbol : exports) {
        if (same_text(symbol.name, name)) return &symbol;
    }
    return nullptr;
}

}  // namespace verbstat::preload
