# The distribution's libraries. packaging/setup.sh installs them on Debian and Ubuntu.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Boost 1.74 REQUIRED CONFIG)
find_package(ZLIB REQUIRED)
find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_library(GLOO_LIBRARY gloo REQUIRED)
pkg_check_modules(Highway REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(LibDw REQUIRED IMPORTED_TARGET libdw)
pkg_check_modules(LibEdit REQUIRED IMPORTED_TARGET libedit)
pkg_check_modules(LibSsh REQUIRED IMPORTED_TARGET libssh)
pkg_check_modules(Oniguruma REQUIRED IMPORTED_TARGET oniguruma)
pkg_check_modules(Utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(XxHash REQUIRED IMPORTED_TARGET libxxhash)

if(LOCKSTEP_CONSOLE)
  find_package(Qt6 6.4 REQUIRED COMPONENTS Widgets Charts DBus)
  pkg_check_modules(Md4c REQUIRED IMPORTED_TARGET md4c)
  # Qt would otherwise define `slots`, which the engine uses as a name.
  set_property(TARGET Qt6::Core APPEND PROPERTY INTERFACE_COMPILE_DEFINITIONS QT_NO_KEYWORDS)
  set(LOCKSTEP_QT_HEADERS <QApplication> <QBoxLayout> <QComboBox> <QDialog> <QJsonObject> <QLabel> <QLineEdit>
    <QMainWindow> <QMenu> <QPainter> <QPlainTextEdit> <QPushButton> <QRegularExpression> <QTableView> <QTimer>)
endif()
