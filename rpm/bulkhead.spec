# `make rpm` builds this in the checkout, with --build-in-place.
%global debug_package %{nil}
%global _build_id_links none

Name:           bulkhead
Version:        0.1.0
Release:        1%{?dist}
Summary:        Confined MCP access to a host's databases and APIs
License:        Apache-2.0
BuildRequires:  cargo gcc go-md2man make systemd-rpm-macros
Requires:       systemd
Recommends:     acl ca-certificates logrotate

%description
Lets AI agents use a host's data over the Model Context Protocol. A small
front enforces policy, and a confined worker serves each source.

%package lab
Summary:        Bulkhead's root worker for lab boards
Requires:       %{name} = %{version}-%{release}

%description lab
Locks boards on a farm or a bench, drives their consoles and flashes them.

%build
make build

%install
make install DESTDIR=%{buildroot}
gzip -n9 %{buildroot}%{_mandir}/man*/*
mkdir -p %{buildroot}/var/log/bulkhead

%pre
%sysusers_create_package bulkhead systemd/bulkhead.sysusers

%post
%tmpfiles_create bulkhead.conf
%systemd_post bulkhead.socket bulkhead.service

%preun
%systemd_preun bulkhead.socket bulkhead.service

%postun
%systemd_postun_with_restart bulkhead.service

%pre lab
%sysusers_create_package bulkhead-lab systemd/bulkhead-lab.sysusers

%post lab
%systemd_post bulkhead-lab.service

%preun lab
%systemd_preun bulkhead-lab.service

%postun lab
%systemd_postun_with_restart bulkhead-lab.service

%files
%license LICENSE
%dir %attr(0750, root, bulkhead) %{_sysconfdir}/bulkhead
%dir %{_sysconfdir}/bulkhead/conf.d
%config(noreplace) %{_sysconfdir}/bulkhead/bulkhead.toml
%config(noreplace) %{_sysconfdir}/logrotate.d/bulkhead
%dir %attr(0750, bulkhead, bulkhead) /var/log/bulkhead
%{_bindir}/bulkhead
%{_libexecdir}/bulkhead
%{_unitdir}/bulkhead.s*
%{_sysusersdir}/bulkhead.conf
%{_tmpfilesdir}/bulkhead.conf
%{_datadir}/bash-completion/completions/bulkhead
%{_datadir}/fish/vendor_completions.d/bulkhead.fish
%{_datadir}/zsh/site-functions/_bulkhead
%{_docdir}/bulkhead
%{_mandir}/man[58]/*
%exclude %{_mandir}/man8/bulkhead-lab.8*

%files lab
%dir %{_sysconfdir}/bulkhead-lab
%{_sbindir}/bulkhead-lab
%{_unitdir}/bulkhead-lab.service
%{_sysusersdir}/bulkhead-lab.conf
%{_mandir}/man8/bulkhead-lab.8*

%changelog
* Sat Jan 02 2027 The Bulkhead maintainers <maintainers@bulkhead.invalid> - 0.1.0-1
- The first version.
