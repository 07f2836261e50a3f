// Checks each access: that it is in bounds, and ordered after those that it conflicts with.
#include "state.h"

namespace sim {

std::vector<Origin> origins;

namespace {

const char* verb(Access access) { return access == Access::Read ? "reads" : "writes"; }

// The first span that starts at or after `offset`, splitting one that straddles it.
History::iterator split(History& history, size_t offset) {
  auto next = history.lower_bound(offset);
  if (next == history.begin()) return next;
  Span& before = std::prev(next)->second;
  if (before.end <= offset) return next;
  next = history.emplace_hint(next, offset, before);
  before.end = offset;
  return next;
}

void merge_with_previous(History& history, History::iterator span) {
  if (span == history.begin()) return;
  Span &before = std::prev(span)->second, &after = span->second;
  if (before.end != span->first || memcmp(&before.touches, &after.touches, sizeof after.touches))
    return;
  before.end = after.end;
  history.erase(span);
}

// From the buffer's end up to `end`.
bool is_unclaimed(const Buffer& buffer, const char* end) {
  const Space& space = *buffer.space;
  auto is_met = [&](const Buffer& other) {
    return other.data >= buffer.data + buffer.bytes && other.data < end;
  };
  return end <= space.data + space.bytes &&
         std::none_of(space.view->buffers.begin(), space.view->buffers.end(), is_met);
}

}  // namespace

std::string place_of(const char* address) {
  const Buffer* buffer = buffer_at(address);
  if (buffer) return format("byte %td of %s", address - buffer->data, buffer->name);
  Space* space = space_at(address);
  return format("byte %td of %s", address - space->data, space->name.c_str());
}

bool is_concurrent(const Touch& touch) {
  if (!touch.number || touch.core == running->index) return false;
  const auto& done = running->seen->done;
  auto known = done.find(touch.core);
  return known == done.end() || known->second.done[origins[touch.origin].pipe] < touch.number;
}

void report_race(const char* call, const char* verb, Site at, const char* address,
                 const Touch& earlier, const char* earlier_verb) {
  if (is_reported(Fault::CoreRace, at)) return;
  const Origin& origin = origins[earlier.origin];
  report(Fault::CoreRace, at, buffer_at(address), "%s %s %s, which %s %s with %s at %s", call, verb,
         place_of(address).c_str(), core_name(earlier.core).c_str(), earlier_verb, origin.call,
         describe(origin.at).c_str());
}

void Checker::conflict(Instruction& now, Access access, const Touch& earlier,
                       const char* earlier_verb, Space& space, size_t offset) {
  if (!earlier.number) return;
  const Origin& origin = origins[earlier.origin];
  const char* address = space.data + offset;
  if (earlier.core != running->index) {
    if (now.changes_nothing_ && earlier.origin == now.origin_) return;
    if (!origin.polls && is_concurrent(earlier))
      report_race(now.call_, verb(access), now.at_, address, earlier, earlier_verb);
    return;
  }
  if (origin.pipe == now.pipe_ &&
      (earlier.number == now.number_ || active.in_order >> now.pipe_ & 1))
    return;
  if (running->pipes[now.pipe_].after.done[origin.pipe] >= earlier.number) return;
  if (origin.kind & now.sync_.after) return wait(now.pipe_, finish_of(origin.pipe, earlier.number));
  if (is_reported(Fault::MissingSync, now.at_)) return;
  report(Fault::MissingSync, now.at_, buffer_at(address),
         "%s %s %s, which %s at %s %s; nothing makes pipe %s wait for %s%s", now.call_,
         verb(access), place_of(address).c_str(), origin.call, describe(origin.at).c_str(),
         earlier_verb, pipe_name(now.pipe_),
         origin.pipe == now.pipe_ ? "its own earlier work" : "pipe ",
         origin.pipe == now.pipe_ ? "" : pipe_name(origin.pipe));
}

void Checker::order(Instruction& now, Access access, Space& space, size_t begin, size_t end) {
  History& history = space.view->history;
  Touch touch{now.number_, now.origin_, uint32_t(running->index)};
  auto last = split(history, end), first = split(history, begin);
  if (first == history.end() || first->first > begin)
    first = history.emplace_hint(first, begin, Span{first == last ? end : first->first});
  for (auto at = first; at != last; ++at) {
    Touches& span = at->second.touches;
    conflict(now, access, span.write, "writes", space, at->first);
    if (access != Access::Atomic) conflict(now, access, span.atomic, "adds to", space, at->first);
    if (access != Access::Read) {
      for (const Touch& read : span.reads) conflict(now, access, read, "reads", space, at->first);
      conflict(now, access, span.foreign_read, "reads", space, at->first);
    }
    if (access == Access::Write) continue;
    if (access == Access::Read) {
      if (is_concurrent(span.reads[now.pipe_])) span.foreign_read = span.reads[now.pipe_];
      span.reads[now.pipe_] = touch;
    } else if (!is_concurrent(span.atomic)) {
      span.atomic = touch;
    }
    auto next = std::next(at);
    size_t gap_end = next == last ? end : next->first;
    if (at->second.end < gap_end) history.emplace_hint(next, at->second.end, Span{gap_end});
  }
  if (access == Access::Write) {
    first->second = Span{end, {touch}};
    history.erase(std::next(first), last);
  }
  if (now.pipe_ == kScalarPipe) merge_with_previous(history, first);
}

// A scalar store makes a whole cache line dirty, and writing it back undoes other cores' writes.
void Checker::check_scalar_lines(Instruction& now, Space& space, size_t begin, size_t end) {
  size_t line = rates.scalar_line, first = begin / line * line;
  auto check = [&](const Touch& other) {
    if (!is_concurrent(other) || is_reported(Fault::CoreRace, now.at_)) return;
    const Origin& origin = origins[other.origin];
    report(Fault::CoreRace, now.at_, &space.lasting[0],
           "%s writes %s, in a %zu-byte line that %s writes with %s at %s; a scalar store writes "
           "its whole line back, so one update is lost",
           now.call_, place_of(space.data + begin).c_str(), line, core_name(other.core).c_str(),
           origin.call, describe(origin.at).c_str());
  };
  auto& dirty = space.scalar_lines;
  for (auto at = dirty.lower_bound(first); at != dirty.end() && at->first < end; ++at)
    check(at->second);
  if (now.pipe_ != kScalarPipe || now.bypasses_cache_) return;
  History& history = space.view->history;
  for (; first < end; first += line) {
    if (!dirty.insert_or_assign(first, Touch{now.number_, now.origin_, uint32_t(running->index)})
             .second)
      continue;
    for (auto at = split(history, first); at != history.end() && at->first < first + line; ++at) {
      check(at->second.touches.write);
      check(at->second.touches.atomic);
    }
  }
}

bool Checker::access(Instruction& now, Access access, const void* address, size_t bytes,
                     const Buffer* within) {
  if (!bytes) return true;
  if (!within) within = buffer_at(address);
  Space* space = within ? within->space : space_at(address);
  if (!space) {
    report(Fault::OutOfBounds, now.at_, nullptr,
           "%s %s %zu bytes at an address that is in no array or buffer", now.call_, verb(access),
           bytes);
    return false;
  }
  auto start = static_cast<const char*>(address);
  ptrdiff_t begin = start - space->data, end = begin + bytes, size = space->bytes;
  if (!within) {
    report(Fault::OutOfBounds, now.at_, nullptr,
           "%s %s bytes %td to %td of %s, where there is no buffer", now.call_, verb(access), begin,
           end - 1, space->name.c_str());
  } else if (ptrdiff_t offset = start - within->data;
             (offset < 0 || bytes > within->bytes || offset + bytes > within->bytes) &&
             (offset < 0 || !within->is_open_ended || !is_unclaimed(*within, start + bytes))) {
    report(Fault::OutOfBounds, now.at_, within, "%s %s bytes %td to %td of %s, which has %zu",
           now.call_, verb(access), offset, ptrdiff_t(offset + bytes - 1), within->name,
           within->bytes);
  }
  if (access != Access::Read && !space->writable)
    report(Fault::ReadOnly, now.at_, within, "%s writes to %s, which is read-only", now.call_,
           space->name.c_str());
  ptrdiff_t margin = space->global ? space->margin : 0;
  if (begin < -margin || end < begin || end > size + margin) return false;
  begin = std::max<ptrdiff_t>(begin, 0);
  end = std::min(end, size);
  if (begin >= end) return true;
  bool is_poll = false;
  if (space->global && access != Access::Read)
    running->polls.write(now, access == Access::Write ? "writes" : "adds to", space->data + begin,
                         end - begin);
  else if (space->global && space->writable)
    is_poll = running->polls.read(now, space->data + begin, end - begin);
  else if (access != Access::Read && now.pipe_ == kScalarPipe) running->polls.move_on();
  if (space->writable && !is_poll) order(now, access, *space, begin, end);
  if (!space->global) return true;
  now.is_first_access_ = false;
  if (access != Access::Read && rates.scalar_line) check_scalar_lines(now, *space, begin, end);
  count_traffic(now, access, *space, begin, end);
  return access == Access::Read || space->writable;
}

bool Instruction::read(const void* address, size_t bytes, const Buffer* within) {
  return Checker::access(*this, Access::Read, address, bytes, within);
}

bool Instruction::write(void* address, size_t bytes, const Buffer* within) {
  return Checker::access(*this, Access::Write, address, bytes, within);
}

bool Instruction::accumulate(void* address, size_t bytes, const Buffer* within) {
  return Checker::access(*this, Access::Atomic, address, bytes, within);
}

void Instruction::require_defined(const void* from, size_t bytes, const void* to) {
  if (!any_undefined(from, bytes)) return;
  size_t offset = 0;
  for (const uint8_t* bits = undefined_bits(from); !bits[offset];) ++offset;
  const char* source = static_cast<const char*>(from) + offset;
  report(Fault::Uninitialised, at_, buffer_at(source), "%s stores uninitialised data from %s to %s",
         call_, place_of(source).c_str(), place_of(static_cast<const char*>(to) + offset).c_str());
}

bool Instruction::copy(void* to, const void* from, size_t bytes, const Buffer* to_within,
                       const Buffer* from_within) {
  bool readable = read(from, bytes, from_within);
  if (!write(to, bytes, to_within) || !readable) return false;
  uint8_t* bits = undefined_bits(to);
  if (!bits) require_defined(from, bytes, to);
  else if (const uint8_t* source_bits = undefined_bits(from)) memmove(bits, source_bits, bytes);
  else memset(bits, 0, bytes);
  memmove(to, from, bytes);
  return true;
}

}  // namespace sim
