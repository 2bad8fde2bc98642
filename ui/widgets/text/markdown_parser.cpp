#include "ui/widgets/text/markdown_parser.h"

#include <QRegularExpression>
#include <functional>

#include <md4c.h>

namespace lockstep::ui {
namespace {

/// md4c reads a copy in which some bytes are masked. What it points to there is taken from the same place in the
/// source.
struct MarkdownReading {
  void enter_block(MD_BLOCKTYPE type, const void* detail) {
    if (type == MD_BLOCK_CODE) parsed.has_code_block = true;
    if (type == MD_BLOCK_QUOTE) parsed.is_quoted = true;
    if (type == MD_BLOCK_H)
      parsed.heading_level = static_cast<int>(static_cast<const MD_BLOCK_H_DETAIL*>(detail)->level);
    if (type == MD_BLOCK_UL) parsed.marker += "•  ";
    if (type == MD_BLOCK_OL) {
      const auto& list = *static_cast<const MD_BLOCK_OL_DETAIL*>(detail);
      parsed.marker += QString::number(list.start) + list.mark_delimiter + ' ';
    }
    if (type == MD_BLOCK_TR) ++parsed.table_rows;
    if (type == MD_BLOCK_TH || type == MD_BLOCK_TD) parsed.cells.emplace_back();
  }

  void enter_span(MD_SPANTYPE type) {
    QTextCharFormat format = formats.back();
    if (type == MD_SPAN_STRONG) format.setFontWeight(QFont::DemiBold);
    if (type == MD_SPAN_EM) format.setFontItalic(true);
    if (type == MD_SPAN_DEL) format.setFontStrikeOut(true);
    if (type == MD_SPAN_CODE) format.setFontFixedPitch(true);
    formats.push_back(format);
  }

  void add_text(const char* text, qsizetype size) {
    // md4c makes up line ends and some spaces, which lie elsewhere.
    const bool is_copied = !std::less()(text, masked.cbegin()) && std::less()(text, masked.cend());
    if (is_copied) text = source.cbegin() + (text - masked.cbegin());
    if (parsed.cells.empty()) parsed.cells.emplace_back();
    parsed.cells.back().emplace_back(QString::fromUtf8(text, size), formats.back());
  }

  QByteArray source;
  QByteArray masked;
  std::vector<QTextCharFormat> formats{QTextCharFormat()};
  ParsedMarkdown parsed;
};

MarkdownReading& reading_of(void* data) { return *static_cast<MarkdownReading*>(data); }

}  // namespace

ParsedMarkdown parse_markdown(const QString& text) {
  // The starts of links, HTML and entities, and what models write in names and formulas: __init__, \(, ~5 and 2*3.
  static const QRegularExpression no_markup(R"([[<&_]|\\(?![*|])|(?<!~)~(?!~)|(?<=\w)\*(?=\w))");
  const MD_PARSER parser{
      .flags = MD_FLAG_TABLES | MD_FLAG_STRIKETHROUGH | MD_FLAG_NOINDENTEDCODEBLOCKS,
      .enter_block = [](MD_BLOCKTYPE type, void* detail,
                        void* data) { return reading_of(data).enter_block(type, detail), 0; },
      .leave_block = [](MD_BLOCKTYPE, void*, void*) { return 0; },
      .enter_span = [](MD_SPANTYPE type, void*, void* data) { return reading_of(data).enter_span(type), 0; },
      .leave_span = [](MD_SPANTYPE, void*, void* data) { return reading_of(data).formats.pop_back(), 0; },
      .text = [](MD_TEXTTYPE, const char* piece, MD_SIZE size,
                 void* data) { return reading_of(data).add_text(piece, size), 0; }};
  MarkdownReading reading{text.toUtf8(), QString(text).replace(no_markup, "?").toUtf8()};
  md_parse(reading.masked.constData(), static_cast<MD_SIZE>(reading.masked.size()), &parser, &reading);
  return reading.parsed;
}

}  // namespace lockstep::ui
